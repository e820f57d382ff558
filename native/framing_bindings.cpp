#include <nanobind/nanobind.h>

namespace feedline {
void bind_framing(nanobind::module_&) {}
}  // namespace feedline
