#include <nanobind/stl/optional.h>

#include "elements/spans.h"
#include "example/numpy.h"
#include "example/parser.h"
#include "memory/gil.h"

namespace feedline {

void bind_example_encoder(nb::module_& module);
void bind_stack(nb::module_& module);

namespace {

using namespace example;

// These live as long as the process does.
struct {
  nb::handle empty, mismatch;
  nb::handle dtypes[4], scalar_types[4];  // By kind.
} python;

void store_strings(const Bytes* strings, size_t count, nb::handle array) {
  feedline::store_strings({strings, count}, static_cast<PyObject**>(data_of(array)));
}

nb::object array_of(const Feature& feature, Kind kind, nb::handle allocate, nb::handle shape) {
  nb::object array = allocate(shape, python.dtypes[kind]);
  if (kind == kBytes) {
    std::vector<Bytes> strings(feature.count);
    feature.decode(strings.data());
    store_strings(strings.data(), strings.size(), array);
  } else {
    feature.decode(data_of(array));
  }
  return array;
}

nb::object array_of(const std::vector<int64_t>& numbers) {
  nb::object array = python.empty(numbers.size(), python.dtypes[kInt64]);
  std::copy(numbers.begin(), numbers.end(), static_cast<int64_t*>(data_of(array)));
  return array;
}

// Returns a column's values as an array. For numbers, the array takes over the column's buffer without copying.
nb::object take_values(Column& column, Kind kind) {
  const size_t count = column.splits.back();
  if (kind == kBytes || !count) {
    nb::object array = python.empty(count, python.dtypes[kind]);
    store_strings(reinterpret_cast<const Bytes*>(column.values.get()), count, array);
    return array;
  }
  nb::capsule owner(column.values.get(), [](void* values) noexcept { recycler::release(values); });
  const auto dtype = kind == kFloat ? nb::dtype<float>() : nb::dtype<int64_t>();
  const nb::object array = nb::cast(nb::ndarray<nb::numpy>(column.values.release(), {count}, owner, {}, dtype));
  return array.attr("view")(python.dtypes[kind]);  // Otherwise the integers are np.longlong, which is not np.int64.
}

// Returns a record as bytes, or null if it is not a buffer. A bytearray or memoryview is copied, since it could change
// while the GIL is released.
nb::object as_bytes(PyObject* record) {
  if (PyBytes_Check(record)) return nb::borrow(record);
  return PyByteArray_Check(record) || PyMemoryView_Check(record) ? owned(PyBytes_FromObject(record)) : nb::object();
}

class BoundParser {
 public:
  // A rule is (name, key, kind, layout, shape, fallback).
  BoundParser(nb::list rules, unsigned section, nb::object ragged_row_type)
      : ragged_row_type_(std::move(ragged_row_type)), parser_(read_rules(rules), static_cast<Section>(section)) {}

  nb::object parse_one(nb::handle record) const {
    const nb::object bytes = as_bytes(record.ptr());
    if (!bytes) throw Mismatch{0, std::nullopt};
    std::optional<size_t> rule;
    try {
      std::vector<Slot> slots;
      parser_.locate(view_of(bytes), slots);
      nb::object result = owned(PyDict_Copy(blank_.ptr()));
      for (size_t i = 0; i < names_.size(); ++i) {
        rule = i;
        const nb::object value = value_of(i, parser_.message_of(i, slots));
        if (PyDict_SetItem(result.ptr(), names_[i].ptr(), value.ptr())) throw nb::python_error();
      }
      return result;
    } catch (const wire::Malformed&) {
      throw Mismatch{0, rule};
    }
  }

  nb::dict parse_batch(nb::list batch) const {
    std::vector<nb::object> held;
    std::vector<Bytes> records;
    held.reserve(batch.size());
    records.reserve(batch.size());
    for (size_t i = 0; i < batch.size(); ++i) {
      if (!held.emplace_back(as_bytes(PyList_GET_ITEM(batch.ptr(), i)))) break;
      records.push_back(view_of(held.back()));
    }
    nb::dict columns = parse(records);
    if (records.size() < held.size()) throw Mismatch{records.size(), std::nullopt};
    return columns;
  }

  nb::dict parse_spans(const nb::tuple& blocks, const SpanTable& table) const {
    return parse(Spans(blocks, table).strings);
  }

 private:
  nb::dict parse(std::span<const Bytes> records) const {
    const auto& rules = parser_.rules();
    std::vector<Column> columns(rules.size());
    std::vector<nb::object> arrays(rules.size());
    std::vector<std::vector<Bytes>> strings(rules.size());
    for (size_t i = 0; i < rules.size(); ++i) {
      if (rules[i].layout != kFixed) continue;
      arrays[i] = python.empty(nb::make_tuple(records.size()) + shapes_[i], python.dtypes[rules[i].kind]);
      if (rules[i].kind == kBytes) strings[i].resize(records.size() * rules[i].width);
      columns[i].fixed = rules[i].kind == kBytes ? strings[i].data() : data_of(arrays[i]);
    }
    {
      GilReleased released;
      parser_.parse(records, columns);
    }

    nb::dict result;
    for (size_t i = 0; i < rules.size(); ++i) {
      Column& column = columns[i];
      if (rules[i].layout != kFixed) {
        nb::object values = take_values(column, rules[i].kind);
        arrays[i] = nb::make_tuple(values, array_of(column.splits), array_of(column.list_splits));
      } else if (rules[i].kind == kBytes) {
        store_strings(strings[i].data(), strings[i].size(), arrays[i]);
      }
      result[names_[i]] = arrays[i];
    }
    return result;
  }

  std::vector<Rule> read_rules(nb::list rules) {
    std::vector<Rule> read;
    for (nb::handle rule : rules) {
      names_.push_back(rule[0]);
      blank_[names_.back()] = nb::none();
      shapes_.push_back(nb::cast<nb::tuple>(rule[4]));
      size_t width = 1;
      for (nb::handle axis : shapes_.back()) {
        if (__builtin_mul_overflow(width, nb::cast<size_t>(axis), &width)) throw nb::value_error("shape is too large");
      }
      Rule& added = read.emplace_back();
      added.key = view_of(nb::cast<nb::bytes>(rule[1]));
      added.kind = static_cast<Kind>(nb::cast<unsigned>(rule[2]));
      added.layout = static_cast<Layout>(nb::cast<unsigned>(rule[3]));
      added.width = width;
      if (!rule[5].is_none()) added.fallback = view_of(nb::cast<nb::bytes>(rule[5]));
    }
    return read;
  }

  nb::object value_of(size_t i, Bytes message) const {
    const Rule& rule = parser_.rules()[i];
    if (rule.layout == kFixed && !PyTuple_GET_SIZE(shapes_[i].ptr())) {
      if (rule.kind == kBytes) {
        Bytes string;
        parser_.decode_fixed(i, message, &string);
        return bytes_of(string);
      }
      auto* type = reinterpret_cast<PyTypeObject*>(python.scalar_types[rule.kind].ptr());
      nb::object scalar = owned(type->tp_alloc(type, 0));
      parser_.decode_fixed(i, message, value_of_scalar(scalar.ptr()));
      return scalar;
    }
    const Feature feature = parser_.checked(i, message);
    if (rule.layout == kRagged) return array_of(feature, rule.kind, ragged_row_type_, nb::int_(feature.count));
    if (rule.layout == kFixed) return array_of(feature, rule.kind, python.empty, shapes_[i]);
    return array_of(feature, rule.kind, python.empty, nb::make_tuple(feature.count / rule.width) + shapes_[i]);
  }

  std::vector<nb::object> names_;
  std::vector<nb::tuple> shapes_;
  nb::dict blank_;  // Copying a dict that has the keys is faster than growing one.
  nb::object ragged_row_type_;
  Parser parser_;
};

nb::dict read_example(nb::handle record, nb::handle row_type) {
  const nb::object bytes = as_bytes(record.ptr());
  if (!bytes) throw wire::Malformed();
  nb::dict features;
  for_each_entry(view_of(bytes), kFeatures, [&](Entry entry, size_t) {
    const Feature feature(entry.value);
    const nb::object name = owned(PyUnicode_FromStringAndSize(entry.key.data(), entry.key.size()));
    features[name] = array_of(feature, feature.kind, row_type, nb::int_(feature.count));
  });
  return features;
}

nb::list read_entries(nb::bytes record, unsigned section) {
  nb::list entries;
  for_each_entry(view_of(record), static_cast<Section>(section), [&](Entry entry, size_t size) {
    entries.append(nb::make_tuple(bytes_of(entry.key), bytes_of(entry.value), size));
  });
  return entries;
}

nb::tuple read_feature(nb::bytes message) {
  const Feature feature(view_of(message));
  if (feature.kind == kNoKind) return nb::make_tuple(nb::none(), 0);
  return nb::make_tuple(array_of(feature, feature.kind, python.empty, nb::int_(feature.count)), feature.payload);
}

nb::list read_fields(nb::bytes message) {
  nb::list fields;
  for (Bytes rest = view_of(message); !rest.empty();) {
    const wire::Field field = wire::take_field(rest);
    fields.append(nb::make_tuple(field.number, field.type == wire::kDelimited, bytes_of(field.bytes)));
  }
  return fields;
}

nb::list read_field(nb::bytes message, uint64_t number, unsigned type, bool packable) {
  nb::list payloads;
  for (Bytes rest = view_of(message); !rest.empty();) {
    const wire::Field field = wire::take_field(rest);
    if (field.number != number) continue;
    if (packable && field.type == wire::kDelimited) {
      if (type == wire::kVarint) wire::count_varints(field.bytes);
      if ((type == wire::kFixed32 && field.bytes.size() % 4) || (type == wire::kFixed64 && field.bytes.size() % 8)) {
        throw wire::Malformed();
      }
    } else if (field.type != type) {
      throw wire::Malformed();
    }
    payloads.append(bytes_of(field.bytes));
  }
  return payloads;
}

nb::object read_varints(nb::bytes packed) {
  const size_t count = wire::count_varints(view_of(packed));
  nb::object array = python.empty(count, python.dtypes[kInt64]);
  auto* const values = static_cast<int64_t*>(data_of(array));
  wire::decode_varints(view_of(packed), values, values + count);
  return array;
}

bool holds_exactly(nb::handle mapping, nb::tuple items) {
  if (!PyDict_Check(mapping.ptr()) || 2 * PyDict_GET_SIZE(mapping.ptr()) != PyTuple_GET_SIZE(items.ptr())) return false;
  PyObject *key, *value;
  for (Py_ssize_t position = 0, i = 0; PyDict_Next(mapping.ptr(), &position, &key, &value); i += 2) {
    if (key != PyTuple_GET_ITEM(items.ptr(), i) || value != PyTuple_GET_ITEM(items.ptr(), i + 1)) return false;
  }
  return true;
}

}  // namespace

void bind_example(nb::module_& module) {
  const nb::module_ numpy = nb::module_::import_("numpy");
  python.empty = nb::object(numpy.attr("empty")).release();
  for (const auto& [kind, name] :
       {std::pair{kNoKind, "bool_"}, {kBytes, "object_"}, {kFloat, "float32"}, {kInt64, "int64"}}) {
    python.scalar_types[kind] = nb::object(numpy.attr(name)).release();
    python.dtypes[kind] = numpy.attr("dtype")(python.scalar_types[kind]).release();
  }

  python.mismatch = owned(PyErr_NewException("feedline._native.example.Mismatch", nullptr, nullptr)).release();
  module.attr("Mismatch") = python.mismatch;
  nb::register_exception_translator([](const std::exception_ptr& thrown, void*) {
    try {
      std::rethrow_exception(thrown);
    } catch (const Mismatch& mismatch) {
      PyErr_SetObject(python.mismatch.ptr(), nb::make_tuple(mismatch.record, mismatch.rule).ptr());
    }
  });

  nb::class_<BoundParser>(module, "Parser")
      .def(nb::init<nb::list, unsigned, nb::object>())
      .def("parse_one", &BoundParser::parse_one, nb::arg().none())
      .def("parse_batch", &BoundParser::parse_batch)
      .def("parse_spans", &BoundParser::parse_spans);
  module.def("read_example", read_example, nb::arg().none(), nb::arg());
  module.def("read_entries", read_entries);
  module.def("read_feature", read_feature);
  module.def("read_fields", read_fields);
  module.def("read_field", read_field, nb::arg(), nb::arg(), nb::arg(), nb::arg("packable") = false);
  module.def("read_varints", read_varints);
  module.def("holds_exactly", holds_exactly);
  bind_example_encoder(module);
  bind_stack(module);
}

}  // namespace feedline
