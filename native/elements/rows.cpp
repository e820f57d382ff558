// Copies whole rows into batches: from separate arrays, and from the columns of several parts of a cache.
#include <nanobind/ndarray.h>

#include <algorithm>
#include <cstring>
#include <optional>
#include <vector>

#include "example/numpy.h"
#include "memory/gil.h"
#include "memory/prefetch.h"

namespace feedline {
namespace {

using Numbers = nb::ndarray<const int64_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

constexpr size_t kWorthReleasing = 256 << 10;
constexpr size_t kRowsAhead = 4;

// Makes arrays whose rows are like those of a given one.
class RowKind {
 public:
  // `skipped` leading axes of `like` are not part of a row.
  RowKind(nb::handle like, int skipped) : like_(nb::borrow(like)), skipped_(skipped) {
    bytes = nb::cast<size_t>(like.attr("itemsize"));
    const ArrayFields& fields = fields_of(like);
    for (int axis = skipped; axis < fields.axes; ++axis) bytes *= shape_.emplace_back(fields.shape[axis]);
  }

  static bool is_plain(nb::handle array, int least_axes) {
    return is_exact_array(array) && fields_of(array).axes >= least_axes && fields_of(array).is_c_contiguous() &&
           !nb::cast<bool>(nb::handle(fields_of(array).dtype).attr("hasobject"));
  }

  bool fits(nb::handle array) const {
    if (!is_exact_array(array)) return false;
    const ArrayFields &own = fields_of(like_), &other = fields_of(array);
    return other.is_c_contiguous() && other.axes == skipped_ + std::ssize(shape_) &&
           std::equal(shape_.begin(), shape_.end(), other.shape + skipped_) &&
           (other.dtype == own.dtype || nb::handle(other.dtype).equal(nb::handle(own.dtype)));
  }

  nb::object make(size_t rows, nb::handle empty) const {
    nb::object shape = owned(PyTuple_New(shape_.size() + 1));
    for (size_t axis = 0; axis <= shape_.size(); ++axis) {
      PyTuple_SET_ITEM(shape.ptr(), axis, nb::int_(axis ? shape_[axis - 1] : rows).release().ptr());
    }
    return empty(shape, nb::handle(fields_of(like_).dtype));
  }

  size_t bytes;

 private:
  nb::object like_;
  int skipped_;
  std::vector<Py_ssize_t> shape_;
};

nb::object numpy_empty() { return nb::module_::import_("numpy").attr("empty"); }

// Stacks arrays. Returns None unless all are contiguous, with one shape and one dtype that holds no objects.
nb::object stack_arrays(nb::handle given) {
  const nb::tuple arrays(given);  // Another thread may change a list while the GIL is released.
  if (!arrays.size() || !RowKind::is_plain(arrays[0], 0)) return nb::none();
  const RowKind kind(arrays[0], 0);
  const nb::object stacked = kind.make(arrays.size(), numpy_empty());
  std::vector<const char*> rows;
  for (nb::handle array : arrays) {
    if (!kind.fits(array)) return nb::none();
    rows.push_back(fields_of(array).data);
  }
  char* out = fields_of(stacked).data;
  std::optional<GilReleased> released;
  if (rows.size() * kind.bytes >= kWorthReleasing) released.emplace();
  for (const char* row : rows) out = std::copy_n(row, kind.bytes, out);
  released.reset();
  return stacked;
}

// The same columns in several parts, which must not change while this lives.
class PartedColumns {
 public:
  // Raises ValueError unless the parts have the same plain columns, each with as many rows as its part's first.
  explicit PartedColumns(nb::tuple parts) : parts_(parts), count_(parts.size()) {
    for (nb::handle first : nb::cast<nb::tuple>(parts[0])) {
      if (!RowKind::is_plain(first, 1)) throw nb::value_error("A column is not a plain array.");
      kinds_.emplace_back(first, 1);
    }
    data_.resize(kinds_.size() * count_);
    for (size_t part = 0; part < count_; ++part) {
      const auto columns = nb::cast<nb::tuple>(parts[part]);
      if (kinds_.empty() || columns.size() != kinds_.size()) throw nb::value_error("The parts differ.");
      for (size_t i = 0; i < kinds_.size(); ++i) {
        if (!kinds_[i].fits(columns[i])) throw nb::value_error("The parts differ.");
        const ArrayFields& fields = fields_of(columns[i]);
        if (!i) lengths_.push_back(fields.shape[0]);
        if (static_cast<size_t>(fields.shape[0]) != lengths_.back()) throw nb::value_error("The columns differ.");
        data_[i * count_ + part] = fields.data;
      }
    }
  }

  nb::list gather(Numbers parts, Numbers rows) const {
    if (parts.size() != rows.size()) throw nb::value_error("The arrays differ in size.");
    std::vector<Place> places;
    for (size_t i = 0; i < rows.size(); ++i) {
      const Place& place = places.emplace_back(Place{static_cast<size_t>(parts(i)), static_cast<size_t>(rows(i))});
      if (place.row >= lengths_.at(place.part)) throw nb::index_error("A row lies outside its part.");
    }
    const nb::object empty = numpy_empty();
    nb::list columns;
    std::vector<char*> targets;
    size_t total = 0;
    for (const RowKind& kind : kinds_) {
      const nb::object column = kind.make(places.size(), empty);
      columns.append(column);
      targets.push_back(fields_of(column).data);
      total += kind.bytes * places.size();
    }
    std::optional<GilReleased> released;
    if (total >= kWorthReleasing) released.emplace();
    for (size_t i = 0; i < kinds_.size(); ++i) copy(&data_[i * count_], kinds_[i].bytes, places, targets[i]);
    released.reset();
    return columns;
  }

 private:
  struct Place {
    size_t part, row;
  };

  static void copy(const char* const* parts, size_t bytes, const std::vector<Place>& places, char* out) {
    const auto source = [&](size_t i) { return parts[places[i].part] + places[i].row * bytes; };
    for (size_t i = 0; i < places.size(); ++i, out += bytes) {
      if (bytes == 8) {
        std::memcpy(out, source(i), 8);
      } else if (bytes == 4) {
        std::memcpy(out, source(i), 4);
      } else {
        if (i + kRowsAhead < places.size()) prefetch(source(i + kRowsAhead), bytes);
        std::copy_n(source(i), bytes, out);
      }
    }
  }

  nb::tuple parts_;
  size_t count_;
  std::vector<RowKind> kinds_;
  std::vector<const char*> data_;  // By column, then by part.
  std::vector<size_t> lengths_;
};

}  // namespace

void bind_rows(nb::module_& module) {
  module.def("stack_arrays", stack_arrays);
  nb::class_<PartedColumns>(module, "PartedColumns").def(nb::init<nb::tuple>()).def("gather", &PartedColumns::gather);
}

}  // namespace feedline
