// Byte strings that lie in blocks of memory, each given by its block's number, its start and its end.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <algorithm>
#include <deque>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "memory/gil.h"
#include "memory/pinned.h"

namespace feedline {

// Puts a `bytes` of each string in `items`. Those must belong to an object array that no other thread can see yet.
inline void store_strings(std::span<const std::string_view> strings, PyObject** items) {
  constexpr size_t kWorthReleasing = 512 << 10;
  size_t total = 0;
  for (size_t i = 0; i < strings.size(); ++i) {
    PyObject* bytes = PyBytes_FromStringAndSize(nullptr, strings[i].size());
    if (!bytes) throw nb::python_error();
    Py_XSETREF(items[i], bytes);
    total += strings[i].size();
  }
  std::optional<GilReleased> released;
  if (total >= kWorthReleasing) released.emplace();
  for (size_t i = 0; i < strings.size(); ++i) std::ranges::copy(strings[i], PyBytes_AS_STRING(items[i]));
}

using SpanTable = nb::ndarray<const int64_t, nb::shape<-1, 3>, nb::c_contig, nb::device::cpu>;

// Views of the strings in a table. Only the blocks that it refers to are pinned, as a large shuffle buffer has many.
class Spans {
 public:
  Spans(const nb::tuple& blocks, const SpanTable& table) {
    std::vector<const Pinned*> known(blocks.size());
    strings.reserve(table.shape(0));
    for (size_t i = 0; i < table.shape(0); ++i) {
      const size_t block = table(i, 0), start = table(i, 1), end = table(i, 2);
      if (block >= known.size()) throw nb::index_error("block out of range");
      if (!known[block]) known[block] = &pinned_.emplace_back(blocks[block]);
      const auto bytes = known[block]->bytes();
      if (start > end || end > bytes.size()) throw nb::index_error("span out of range");
      strings.emplace_back(reinterpret_cast<const char*>(bytes.data()) + start, end - start);
    }
  }

  std::vector<std::string_view> strings;

 private:
  std::deque<Pinned> pinned_;
};

}  // namespace feedline
