#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>
#include <span>

namespace feedline {

namespace nb = nanobind;

// Holds an object's contiguous memory in place, also while the GIL is released.
class Pinned {
 public:
  explicit Pinned(nb::handle object, int flags = PyBUF_SIMPLE) {
    if (PyObject_GetBuffer(object.ptr(), &view_, flags)) throw nb::python_error();
  }
  Pinned(const Pinned&) = delete;
  ~Pinned() { PyBuffer_Release(&view_); }

  std::span<uint8_t> bytes() const { return {static_cast<uint8_t*>(view_.buf), static_cast<size_t>(view_.len)}; }
  const Py_buffer& view() const { return view_; }

 protected:
  Py_buffer view_;
};

}  // namespace feedline
