// NumPy arrays and scalars for the bindings, with no need of NumPy's headers at build time.
#pragma once

#include <nanobind/nanobind.h>

#include <string_view>

namespace feedline {

namespace nb = nanobind;

// Takes a new reference from the C API, where null means that an exception is set.
inline nb::object owned(PyObject* object) {
  if (!object) throw nb::python_error();
  return nb::steal(object);
}

inline std::string_view view_of(nb::handle bytes) {
  return {PyBytes_AS_STRING(bytes.ptr()), static_cast<size_t>(PyBytes_GET_SIZE(bytes.ptr()))};
}

inline nb::object bytes_of(std::string_view view) { return owned(PyBytes_FromStringAndSize(view.data(), view.size())); }

// The memory of a contiguous array that nobody else can resize, which lasts as long as the array does.
inline void* data_of(nb::handle array) {
  Py_buffer buffer;
  if (PyObject_GetBuffer(array.ptr(), &buffer, PyBUF_WRITABLE)) throw nb::python_error();
  void* data = buffer.buf;
  PyBuffer_Release(&buffer);
  return data;
}

// Returns NumPy's C API table, whose indices are fixed by its ABI.
inline void** numpy_table() {
  const nb::object arrays = nb::module_::import_("numpy").attr("empty").attr("__self__");
  void* table = PyCapsule_GetPointer(arrays.attr("_ARRAY_API").ptr(), nullptr);
  if (!table) throw nb::python_error();
  return static_cast<void**>(table);
}

// The start of an array's object, which NumPy's ABI fixes.
struct ArrayFields {
  PyObject head;
  char* data;
  int axes;
  const Py_ssize_t *shape, *strides;
  PyObject *base, *dtype;
  int flags;

  bool is_c_contiguous() const { return flags & 1; }
};

inline const ArrayFields& fields_of(nb::handle array) { return *reinterpret_cast<const ArrayFields*>(array.ptr()); }

inline bool is_exact_array(nb::handle object) {
  // This is set lazily. A static initializer holds a lock, and importing under that lock could deadlock.
  static void* array_type = nullptr;
  if (!array_type) array_type = numpy_table()[2];
  return Py_TYPE(object.ptr()) == array_type;
}

// A numeric scalar's value follows its object header: NumPy's ABI fixes that, for PyArrayScalar_VAL.
inline char* value_of_scalar(PyObject* scalar) { return reinterpret_cast<char*>(scalar) + sizeof(PyObject); }

}  // namespace feedline
