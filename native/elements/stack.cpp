// Stacks scalars, or dicts of them, into columns, and makes rows of columns. Every step reads a Python object, so the
// GIL is held.
#include <cmath>
#include <cstdint>
#include <cstring>
#include <utility>
#include <vector>

#include "example/numpy.h"
#include "memory/pinned.h"

namespace feedline {
namespace {

struct Stack {
  nb::object key, type, dtype;
  size_t item_size;
  bool rounding = false;
  char* data = nullptr;
};

// The same rule as in elements/exact.py. Beyond 2**53 a double has no exact whole part to lose.
bool keeps_whole_part(double wide, float narrow) {
  return std::fabs(wide) > 0x1p53 || static_cast<double>(narrow) == std::trunc(wide);
}

template <typename T>
void put(const Stack& stack, size_t row, T value) {
  std::memcpy(stack.data + row * sizeof value, &value, sizeof value);
}

template <size_t Size>
void copy_scalar(const Stack& stack, size_t row, PyObject* scalar) {
  std::memcpy(stack.data + row * Size, value_of_scalar(scalar), Size);
}

// Stores a value in its row. Returns false if its type is not the column's, or the column's dtype does not hold it.
bool store(const Stack& stack, size_t row, PyObject* value) {
  const PyTypeObject* type = Py_TYPE(value);
  if (reinterpret_cast<const PyObject*>(type) != stack.type.ptr()) return false;
  if (type == &PyLong_Type) {
    int overflow;
    put<int64_t>(stack, row, PyLong_AsLongLongAndOverflow(value, &overflow));
    return !overflow;
  }
  if (type == &PyFloat_Type) {
    const double wide = PyFloat_AS_DOUBLE(value);
    const auto narrow = static_cast<float>(wide);
    put(stack, row, narrow);
    if (!(std::fabs(wide) > 0x1p24)) return true;
    return std::isinf(narrow) == std::isinf(wide) && (stack.rounding || keeps_whole_part(wide, narrow));
  }
  if (type == &PyBool_Type) {
    put(stack, row, value == Py_True);
  } else if (stack.item_size == 8) {
    copy_scalar<8>(stack, row, value);
  } else if (stack.item_size == 4) {
    copy_scalar<4>(stack, row, value);
  } else {
    std::memcpy(stack.data + row * stack.item_size, value_of_scalar(value), stack.item_size);
  }
  return true;
}

// Allocates the stack's column and returns it.
nb::object allocate(Stack& stack, size_t count) {
  nb::object column = nb::module_::import_("numpy").attr("empty")(count, stack.dtype);
  stack.item_size = nb::cast<size_t>(stack.dtype.attr("itemsize"));
  stack.data = static_cast<char*>(data_of(column));
  return column;
}

// Stacks scalars into an array. Returns None unless all have one type that is in `dtypes`.
nb::object stack_scalars(nb::list values, nb::dict dtypes) {
  const size_t count = values.size();
  if (!count) return nb::none();
  const nb::object type = nb::borrow(values[0].type());
  PyObject* dtype = PyDict_GetItem(dtypes.ptr(), type.ptr());
  if (!dtype) return nb::none();
  Stack stack{nb::none(), type, nb::borrow(dtype), 0};
  const nb::object column = allocate(stack, count);
  if (values.size() != count) return nb::none();
  for (size_t row = 0; row < count; ++row) {
    if (!store(stack, row, PyList_GET_ITEM(values.ptr(), row))) return nb::none();
  }
  return column;
}

// `dtypes` maps each type that may be stacked to its column's dtype.
nb::object stack_scalar_dicts(nb::list rows, nb::dict dtypes, bool rounding) {
  const size_t count = rows.size();
  if (!count || !PyDict_CheckExact(PyList_GET_ITEM(rows.ptr(), 0))) return nb::none();
  std::vector<Stack> stacks;
  PyObject *key, *value;
  const nb::object first = rows[0];
  for (Py_ssize_t position = 0; PyDict_Next(first.ptr(), &position, &key, &value);) {
    const nb::handle type = nb::handle(value).type();
    PyObject* dtype = PyDict_GetItem(dtypes.ptr(), type.ptr());
    if (!dtype || !PyUnicode_CheckExact(key)) return nb::none();
    stacks.push_back({nb::borrow(key), nb::borrow(type), nb::borrow(dtype), 0, rounding});
  }

  nb::dict columns, places;
  for (Stack& stack : stacks) {
    columns[stack.key] = allocate(stack, count);
    places[stack.key] = &stack - stacks.data();
  }

  // No Python code runs from here on, so the rows cannot change.
  if (rows.size() != count) return nb::none();
  for (size_t row = 0; row < count; ++row) {
    PyObject* dict = PyList_GET_ITEM(rows.ptr(), row);
    if (!PyDict_CheckExact(dict) || static_cast<size_t>(PyDict_GET_SIZE(dict)) != stacks.size()) return nb::none();
    Py_ssize_t position = 0;
    for (const Stack& expected : stacks) {
      PyDict_Next(dict, &position, &key, &value);
      const Stack* stack = &expected;
      if (key != expected.key.ptr()) {
        PyObject* place = PyUnicode_CheckExact(key) ? PyDict_GetItem(places.ptr(), key) : nullptr;
        if (!place) return nb::none();
        stack = &stacks[PyLong_AsSize_t(place)];
      }
      if (!store(*stack, row, value)) return nb::none();
    }
  }
  return columns;
}

// Makes a dict for each row of the columns. Copying a dict that has the keys is faster than growing one.
nb::list unstack_dicts(nb::dict columns, size_t count) {
  nb::dict blank;
  std::vector<std::pair<nb::object, nb::object>> items;
  for (const auto [key, column] : columns) {
    blank[key] = nb::none();
    items.emplace_back(nb::borrow(key), nb::iter(column));
  }
  nb::list rows;
  for (size_t row = 0; row < count; ++row) {
    const nb::object dict = owned(PyDict_Copy(blank.ptr()));
    for (const auto& [key, column] : items) {
      PyObject* value = PyIter_Next(column.ptr());
      if (!value && !PyErr_Occurred()) throw nb::value_error("A column is too short.");
      if (PyDict_SetItem(dict.ptr(), key.ptr(), owned(value).ptr())) throw nb::python_error();
    }
    rows.append(dict);
  }
  return rows;
}

// Makes a view of `values` for each row. Slicing would take several times as long, most of all for a subclass.
nb::list unstack_views(nb::handle values, nb::list splits, nb::type_object row_type) {
  constexpr size_t kArrayType = 2, kNewFromDescr = 94, kSetBaseObject = 282;
  constexpr int kWriteable = 0x400;
  void** const table = numpy_table();
  const auto make = reinterpret_cast<PyObject* (*)(PyObject*, PyObject*, int, const Py_ssize_t*, const Py_ssize_t*,
                                                   void*, int, PyObject*)>(table[kNewFromDescr]);
  const auto set_base = reinterpret_cast<int (*)(PyObject*, PyObject*)>(table[kSetBaseObject]);
  auto* const array_type = static_cast<PyTypeObject*>(table[kArrayType]);
  if (!PyObject_TypeCheck(values.ptr(), array_type) ||
      !PyType_IsSubtype(reinterpret_cast<PyTypeObject*>(row_type.ptr()), array_type)) {
    throw nb::type_error("Rows are views of an array.");
  }
  // No format is requested, since some dtypes cannot give one.
  const Pinned pinned(values, PyBUF_STRIDES);
  const Py_buffer& whole = pinned.view();
  if (!whole.ndim) throw nb::value_error("A scalar has no rows.");
  std::vector<Py_ssize_t> shape(whole.shape, whole.shape + whole.ndim);
  const nb::object dtype = values.attr("dtype");
  nb::list rows;
  for (size_t i = 1; i < splits.size(); ++i) {
    const auto start = nb::cast<Py_ssize_t>(splits[i - 1]), stop = nb::cast<Py_ssize_t>(splits[i]);
    if (start < 0 || stop < start || stop > whole.shape[0]) throw nb::index_error("A row lies outside its array.");
    shape[0] = stop - start;
    char* const data = static_cast<char*>(whole.buf) + (shape[0] ? start * whole.strides[0] : 0);
    const nb::object row = owned(make(row_type.ptr(), dtype.inc_ref().ptr(), whole.ndim, shape.data(), whole.strides,
                                      data, whole.readonly ? 0 : kWriteable, nullptr));
    if (set_base(row.ptr(), values.inc_ref().ptr())) throw nb::python_error();
    rows.append(row);
  }
  return rows;
}

}  // namespace

void bind_stack(nb::module_& module) {
  module.def("stack_scalar_dicts", stack_scalar_dicts);
  module.def("stack_scalars", stack_scalars);
  module.def("unstack_dicts", unstack_dicts);
  module.def("unstack_views", unstack_views);
}

}  // namespace feedline
