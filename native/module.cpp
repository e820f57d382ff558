// The bindings' entry point. Kernels take whole chunks, own no threads, release the GIL and check every bound.
#include <nanobind/nanobind.h>

namespace feedline {
void bind_framing(nanobind::module_& module);
void bind_example(nanobind::module_& module);
void bind_recycler(nanobind::module_& module);
void bind_runs(nanobind::module_& module);
void bind_rows(nanobind::module_& module);
void bind_fields(nanobind::module_& module);
void bind_ownership(nanobind::module_& module);
void bind_span_store(nanobind::module_& module);
}  // namespace feedline

NB_MODULE(_native, module) {
  nanobind::set_leak_warnings(false);  // A daemon thread may still hold a parser when the interpreter exits.
  auto framing = module.def_submodule("framing");
  feedline::bind_framing(framing);
  auto example = module.def_submodule("example");
  feedline::bind_example(example);
  auto recycler = module.def_submodule("recycler");
  feedline::bind_recycler(recycler);
  feedline::bind_runs(module);
  feedline::bind_rows(module);
  feedline::bind_fields(module);
  feedline::bind_ownership(module);
  feedline::bind_span_store(module);
}
