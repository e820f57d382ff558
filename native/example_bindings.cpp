#include <nanobind/nanobind.h>

namespace feedline {
void bind_example(nanobind::module_&) {}
}  // namespace feedline
