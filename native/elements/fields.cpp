// Splits plain delimited lines into typed columns. Anything unusual is left to Python, which has the error messages.
#include <charconv>
#include <cstring>
#include <string_view>
#include <vector>

#include "example/numpy.h"

namespace feedline {
namespace {

// `text` is followed by a delimiter or a NUL, which must not be taken for a part of it.
bool read_number(std::string_view text, double& value) {
  char* end;
  value = PyOS_string_to_double(text.data(), &end, nullptr);
  if (value == -1.0 && PyErr_Occurred()) PyErr_Clear();
  return end == text.data() + text.size();
}

bool read_number(std::string_view text, int64_t& value) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size();
}

// `kind` is 'i' for int64, 'f' for float64 or 'O' for bytes. An empty cell gets `otherwise`, unless that is None.
class Field {
 public:
  Field(char kind, nb::handle otherwise, size_t rows) : kind_(kind), otherwise_(otherwise) {
    if (kind == 'O') {
      values = nb::list();
    } else {
      values = nb::module_::import_("numpy").attr("empty")(rows, kind == 'i' ? "i8" : "f8");
      data_ = fields_of(values).data;
    }
  }

  bool read(std::string_view cell, size_t row) {
    if (cell.empty() && otherwise_.is_none()) return false;
    if (kind_ == 'i') return store(cell, reinterpret_cast<int64_t*>(data_)[row]);
    if (kind_ == 'f') return store(cell, reinterpret_cast<double*>(data_)[row]);
    const nb::object text = cell.empty() ? nb::borrow(otherwise_) : nb::bytes(cell.data(), cell.size());
    if (PyList_Append(values.ptr(), text.ptr())) throw nb::python_error();
    return true;
  }

  nb::object values;

 private:
  template <class Number>
  bool store(std::string_view cell, Number& value) const {
    return cell.empty() ? nb::try_cast(otherwise_, value) : read_number(cell, value);
  }

  char kind_;
  nb::handle otherwise_;
  char* data_ = nullptr;
};

nb::object split_fields(nb::tuple lines, unsigned char delimiter, nb::bytes kinds, nb::tuple defaults) {
  if (!kinds.size() || kinds.size() != defaults.size()) throw nb::value_error("Each field needs a kind and a default.");
  std::vector<Field> fields;
  for (size_t i = 0; i < kinds.size(); ++i) fields.emplace_back(kinds.c_str()[i], defaults[i], lines.size());
  for (size_t row = 0; row < lines.size(); ++row) {
    PyObject* line = PyTuple_GET_ITEM(lines.ptr(), row);
    if (!PyBytes_Check(line)) return nb::none();
    std::string_view rest(PyBytes_AS_STRING(line), PyBytes_GET_SIZE(line));
    if (rest.find('"') != rest.npos) return nb::none();
    for (Field& field : fields) {
      const size_t end = rest.find(static_cast<char>(delimiter));
      if ((end == rest.npos) != (&field == &fields.back()) || !field.read(rest.substr(0, end), row)) return nb::none();
      rest.remove_prefix(end == rest.npos ? 0 : end + 1);
    }
  }
  nb::list columns;
  for (const Field& field : fields) columns.append(field.values);
  return columns;
}

}  // namespace

void bind_fields(nb::module_& module) { module.def("split_fields", split_fields); }

}  // namespace feedline
