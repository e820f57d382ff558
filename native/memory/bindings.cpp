// The recycler as a NumPy memory handler.
#include <cstdint>

#include "example/numpy.h"
#include "memory/recycler.h"

namespace feedline {
namespace {

using namespace recycler;

// Version 1 of PyDataMem_Handler, and the places of its functions in NumPy's table, which its ABI fixes.
struct {
  char name[127] = "feedline";
  uint8_t version = 1;
  void* context = nullptr;
  void* (*malloc)(void*, size_t) = [](void*, size_t size) { return allocate(size); };
  void* (*calloc)(void*, size_t, size_t) = [](void*, size_t count, size_t size) { return allocate_zeros(count, size); };
  void* (*realloc)(void*, void*, size_t) = [](void*, void* data, size_t size) { return reallocate(data, size); };
  void (*free)(void*, void*, size_t) = [](void*, void* data, size_t) { release(data); };
} handler;
constexpr size_t kSetHandler = 304, kGetHandler = 305, kDefaultHandler = 306;

}  // namespace

void bind_recycler(nb::module_& module) {
  void** const table = numpy_table();
  const auto set = reinterpret_cast<PyObject* (*)(PyObject*)>(table[kSetHandler]);
  const auto get = reinterpret_cast<PyObject* (*)()>(table[kGetHandler]);
  PyObject* const standard = *static_cast<PyObject**>(table[kDefaultHandler]);
  PyObject* const ours = owned(PyCapsule_New(&handler, "mem_handler", nullptr)).release().ptr();
  module.def("enter", [=] { return owned(get()).is(standard) && owned(set(ours)).is_valid(); });
  module.def("leave", [=] { owned(set(standard)); });
  module.def("set_limit", &set_limit);
}

}  // namespace feedline
