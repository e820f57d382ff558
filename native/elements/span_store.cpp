// Tables of spans, and the store in which a shuffle keeps them. Each operation is one call, since NumPy would release
// and retake the GIL several times for it.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include <cstring>
#include <unordered_map>

#include "elements/spans.h"
#include "memory/gil.h"
#include "memory/prefetch.h"

namespace feedline {
namespace {

using Numbers = nb::ndarray<const int64_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

constexpr size_t kLeastWeight = 64 << 10;  // A smaller block counts as this size, so that there are never many blocks.
constexpr size_t kSlack = 4 << 20;
constexpr size_t kWorthReleasing = 256 << 10;

nb::object empty(nb::handle shape, const char* dtype) {
  return nb::module_::import_("numpy").attr("empty")(shape, dtype);
}

// A new table, which is filled a row at a time.
class TableWriter {
 public:
  explicit TableWriter(size_t rows)
      : table(empty(nb::make_tuple(rows, 3), "i8")),
        next_(reinterpret_cast<int64_t*>(Pinned(table, PyBUF_WRITABLE).bytes().data())) {}

  void add(size_t block, size_t start, size_t end) {
    *next_++ = block;
    *next_++ = start;
    *next_++ = end;
  }

  nb::object table;

 private:
  int64_t* next_;
};

nb::object spans_between(Numbers bounds, int64_t start_shift, int64_t end_shift) {
  if (!bounds.size()) throw nb::value_error("There are no bounds.");
  TableWriter writer(bounds.size() - 1);
  for (size_t i = 1; i < bounds.size(); ++i) writer.add(0, bounds(i - 1) + start_shift, bounds(i) + end_shift);
  return writer.table;
}

// The offset after each LF.
nb::object line_ends(nb::handle text) {
  const Pinned pinned(text);
  const auto bytes = pinned.bytes();
  const uint8_t *start = bytes.data(), *end = start + bytes.size();
  std::vector<int64_t> found;
  for (auto* at = start; at != end && (at = static_cast<const uint8_t*>(std::memchr(at, '\n', end - at)));) {
    found.push_back(++at - start);
  }
  const nb::object ends = empty(nb::int_(found.size()), "i8");
  std::ranges::copy(found, reinterpret_cast<int64_t*>(Pinned(ends, PyBUF_WRITABLE).bytes().data()));
  return ends;
}

size_t spanned_bytes(const SpanTable& table) {
  size_t total = 0;
  for (size_t i = 0; i < table.shape(0); ++i) total += static_cast<size_t>(table(i, 2)) - table(i, 1);
  return total;
}

nb::tuple join_spans(const std::vector<std::pair<nb::tuple, SpanTable>>& parts) {
  size_t rows = 0;
  for (const auto& part : parts) rows += part.second.shape(0);
  TableWriter writer(rows);
  nb::list blocks;
  std::unordered_map<PyObject*, size_t> known;
  for (const auto& [own, table] : parts) {
    std::vector<size_t> numbers;
    for (nb::handle block : own) {
      const auto [entry, is_new] = known.try_emplace(block.ptr(), known.size());
      if (is_new) blocks.append(block);
      numbers.push_back(entry->second);
    }
    for (size_t i = 0; i < table.shape(0); ++i) writer.add(numbers.at(table(i, 0)), table(i, 1), table(i, 2));
  }
  return nb::make_tuple(nb::tuple(blocks), writer.table);
}

// Stores byte strings by handle. They stay in the blocks that they came in, until those are mostly gaps.
class SpanStore {
 public:
  size_t weight = 0;  // The total weight of the blocks, in bytes.

  void grow(size_t capacity) { items_.resize(std::max(capacity, items_.size())); }

  void put(Numbers handles, nb::handle block, const SpanTable& table) {
    if (handles.size() != table.shape(0)) throw nb::value_error("The arrays differ in size.");
    if (!handles.size()) return;
    if (weight > limit_) collect();
    const size_t number = latest_ < blocks_.size() && blocks_[latest_].object.is(block) ? latest_ : adopt(block);
    Block& held = blocks_[number];
    for (size_t i = 0; i < handles.size(); ++i) {
      const size_t start = table(i, 1), end = table(i, 2);
      Item& item = items_.at(handles(i));
      if (start > end || end > held.size || item.block != kNone) throw nb::index_error("A span or handle is amiss.");
      item = {number, start, end};
      held.count += 1;
      held.bytes += end - start;
    }
  }

  nb::tuple get(Numbers handles) const {
    TableWriter writer(handles.size());
    nb::list blocks;
    std::vector<size_t> numbers(blocks_.size(), kNone);
    for (size_t i = 0; i < handles.size(); ++i) {
      const Item& item = items_.at(handles(i));
      size_t& number = numbers.at(item.block);
      if (number == kNone) [[unlikely]] {
        number = blocks.size();
        blocks.append(blocks_[item.block].object);
      }
      writer.add(number, item.start, item.end);
    }
    return nb::make_tuple(nb::tuple(blocks), writer.table);
  }

  void release(Numbers handles) {
    for (size_t i = 0; i < handles.size(); ++i) leave(items_.at(handles(i)));
  }

 private:
  static constexpr size_t kNone = SIZE_MAX;

  struct Item {
    size_t block = kNone, start = 0, end = 0;
  };

  struct Block {
    nb::object object;
    size_t size = 0, count = 0, bytes = 0;  // `count` and `bytes` cover only the strings that are still held.

    size_t weight() const { return std::max(size, kLeastWeight); }
    bool is_sparse() const { return 2 * bytes <= weight(); }
  };

  size_t adopt(nb::handle object) {
    latest_ = std::ranges::find_if(blocks_, [](const Block& block) { return !block.object; }) - blocks_.begin();
    if (latest_ == blocks_.size()) blocks_.emplace_back();
    blocks_[latest_] = {nb::borrow(object), Pinned(object).bytes().size()};
    weight += blocks_[latest_].weight();
    return latest_;
  }

  void leave(Item& item) {
    Block& block = blocks_.at(std::exchange(item.block, kNone));
    block.bytes -= item.end - item.start;
    if (--block.count) return;
    weight -= block.weight();
    block = {};
  }

  // Copies what is left of the sparse blocks into a new one.
  void collect() {
    std::deque<Pinned> pinned;
    std::vector<const uint8_t*> sources(blocks_.size());
    size_t live = 0, moved = 0;
    for (size_t i = 0; i < blocks_.size(); ++i) {
      const Block& block = blocks_[i];
      live += block.bytes;
      if (!block.object || !block.is_sparse()) continue;
      const auto bytes = pinned.emplace_back(block.object).bytes();
      if (bytes.size() != block.size) throw nb::value_error("A block has changed its size.");
      sources[i] = bytes.data();
      moved += block.bytes;
    }
    std::vector<Item*> moving;
    for (Item& item : items_) {
      if (item.block != kNone && sources[item.block]) moving.push_back(&item);
    }
    if (!moving.empty()) {
      const nb::object packed = empty(nb::int_(moved), "u1");
      uint8_t* out = Pinned(packed, PyBUF_WRITABLE).bytes().data();
      {
        std::optional<GilReleased> released;
        if (moved >= kWorthReleasing) released.emplace();
        for (size_t next = 1; const Item* item : moving) {
          if (const Item* ahead = ++next < moving.size() ? moving[next] : nullptr) {
            prefetch(sources[ahead->block], ahead->end - ahead->start, ahead->start);
          }
          out = std::copy(sources[item->block] + item->start, sources[item->block] + item->end, out);
        }
      }
      const size_t number = adopt(packed);
      blocks_[number].count = moving.size();
      blocks_[number].bytes = moved;
      for (size_t end = 0; Item* item : moving) {
        const size_t start = std::exchange(end, end + item->end - item->start);
        leave(*item);
        *item = {number, start, end};
      }
    }
    limit_ = weight + live / 2 + kSlack;
  }

  std::vector<Item> items_;
  std::vector<Block> blocks_;
  size_t latest_ = kNone, limit_ = kSlack;
};

}  // namespace

void bind_span_store(nb::module_& module) {
  module.def("spans_between", spans_between);
  module.def("line_ends", line_ends);
  module.def("spanned_bytes", spanned_bytes);
  module.def("join_spans", join_spans);
  nb::class_<SpanStore>(module, "SpanStore")
      .def(nb::init<>())
      .def_ro("weight", &SpanStore::weight)
      .def("grow", &SpanStore::grow)
      .def("put", &SpanStore::put)
      .def("get", &SpanStore::get)
      .def("release", &SpanStore::release);
}

}  // namespace feedline
