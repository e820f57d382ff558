#include <deque>

#include "example/encoder.h"
#include "example/numpy.h"
#include "memory/gil.h"
#include "memory/pinned.h"

namespace feedline {
namespace {

using namespace example;

// A contiguous array, or a NumPy scalar, of float32 or int64.
class Numbers : Pinned {
 public:
  explicit Numbers(nb::handle array) : Pinned(array, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT) {}

  const void* data() const { return view_.buf; }
  size_t size() const { return view_.len / value_size(kind()); }

  Kind kind() const {
    const std::string_view format = view_.format;
    if (format == "f") return kFloat;
    if ((format == "l" || format == "q") && view_.itemsize == 8) return kInt64;
    throw nb::type_error("expected aligned float32 or int64 in this machine's byte order");
  }
};

// Keeps alive the Python objects that each Source points into, while the GIL is released.
class Lender {
 public:
  // A column is (key, values, splits).
  Source borrow(nb::handle column) {
    Source source{view_of(keep(nb::cast<nb::bytes>(column[0]))), kNoKind, nullptr, 0, {}};
    const nb::object values = column[1], splits = column[2];
    if (nb::isinstance<nb::list>(values)) {
      auto& strings = strings_.emplace_back();
      for (nb::handle value : values) strings.push_back(view_of(keep(nb::cast<nb::bytes>(value))));
      source.kind = kBytes;
      source.values = strings.data();
      source.count = strings.size();
    } else if (!values.is_none()) {
      const Numbers& numbers = numbers_.emplace_back(values);
      source.kind = numbers.kind();
      source.values = numbers.data();
      source.count = numbers.size();
    }
    if (!splits.is_none()) {
      const Numbers offsets(splits);
      if (offsets.kind() != kInt64) throw nb::type_error("splits are int64");
      const auto* first = static_cast<const int64_t*>(offsets.data());
      source.splits.assign(first, first + offsets.size());
    }
    return source;
  }

 private:
  nb::handle keep(nb::object object) { return objects_.emplace_back(std::move(object)); }

  std::vector<nb::object> objects_;
  std::deque<Numbers> numbers_;
  std::vector<std::vector<Bytes>> strings_;
};

template <typename Encode>
nb::list encoded(size_t rows, Encode encode) {
  Messages messages;
  {
    // Taking the GIL back can cost far more than one row does.
    std::optional<GilReleased> released;
    if (rows > 1) released.emplace();
    messages = encode();
  }
  nb::list result;
  for (const Bytes message : messages.items) result.append(bytes_of(message));
  return result;
}

}  // namespace

void bind_example_encoder(nb::module_& module) {
  module.def("encode_examples", [](nb::list columns, size_t rows) {
    Lender lender;
    std::vector<Source> sources;
    for (nb::handle column : columns) sources.push_back(lender.borrow(column));
    return encoded(rows, [&] { return encode_examples(sources, rows); });
  });
  module.def("encode_features", [](nb::tuple column, size_t rows) {
    Lender lender;
    const Source source = lender.borrow(column);
    return encoded(rows, [&] { return encode_features(source, rows); });
  });
}

}  // namespace feedline
