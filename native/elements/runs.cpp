// Kernels that copy runs of rows to gather and pad ragged batches, and that swap and sort for shuffles.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include "memory/gil.h"
#include "memory/prefetch.h"

namespace nb = nanobind;

namespace feedline {
namespace {

using Source = nb::ndarray<const uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
using Target = nb::ndarray<uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
using Numbers = nb::ndarray<const int64_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
using Hashes = nb::ndarray<const uint64_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
using ChangingNumbers = nb::ndarray<int64_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

// Below this, taking the GIL back could cost more than the copy.
constexpr size_t kBytesWorthReleasing = 256 << 10;
constexpr size_t kRunsAhead = 4;

bool within(int64_t start, int64_t length, size_t rows) {
  return start >= 0 && length >= 0 && size_t(start) <= rows && size_t(length) <= rows - size_t(start);
}

void copy_runs(Source source, Numbers from, Target target, Numbers to, Numbers lengths, size_t row_bytes) {
  if (from.size() != lengths.size() || to.size() != lengths.size() || row_bytes == 0) {
    throw nb::value_error("Each run needs a start on both sides, and rows need a size.");
  }
  const size_t source_rows = source.size() / row_bytes, target_rows = target.size() / row_bytes;
  auto copy = [&] {
    for (size_t run = 0; run < lengths.size(); ++run) {
      if (const size_t ahead = run + kRunsAhead; ahead < lengths.size()) {
        prefetch(source.data(), lengths(ahead) * row_bytes, from(ahead) * row_bytes);
        prefetch(target.data(), lengths(ahead) * row_bytes, to(ahead) * row_bytes);
      }
      const int64_t start = from(run), place = to(run), length = lengths(run);
      if (length == 0) continue;
      if (!within(start, length, source_rows) || !within(place, length, target_rows)) {
        throw nb::index_error("A run lies outside its array.");
      }
      std::memmove(target.data() + place * row_bytes, source.data() + start * row_bytes, length * row_bytes);
    }
  };
  if (target.size() < kBytesWorthReleasing) return copy();
  GilReleased released;
  copy();
}

// Fills each row of `target`, which has `width` values, with a run and then with copies of `filler`, which is one
// value.
void pad_runs(const std::vector<Source>& sources, Numbers parts, Numbers starts, Numbers lengths, Target target,
              size_t width, const nb::bytes& filler) {
  const size_t rows = lengths.size(), size = filler.size();
  if (parts.size() != rows || starts.size() != rows || !size || !width || target.size() / size / width != rows) {
    throw nb::value_error("Each row needs a source, a start, a length and room.");
  }
  std::vector<uint8_t> blank(width * size * (rows > 0));
  std::copy_n(filler.c_str(), std::min(size, blank.size()), blank.begin());
  for (size_t done = size; done < blank.size(); done *= 2) {
    std::copy_n(blank.begin(), std::min(done, blank.size() - done), blank.begin() + done);
  }
  std::optional<GilReleased> released;
  if (target.size() >= kBytesWorthReleasing / 2) released.emplace();
  for (size_t row = 0; row < rows; ++row) {
    const Source& source = sources.at(parts(row));
    const size_t length = lengths(row);
    if (length > width || !within(starts(row), length, source.size() / size)) {
      throw nb::index_error("A run lies outside its array.");
    }
    if (const size_t ahead = row + 2; ahead < rows) {
      prefetch(sources.at(parts(ahead)).data(), lengths(ahead) * size, starts(ahead) * size);
    }
    uint8_t* end = std::copy_n(source.data() + starts(row) * size, length * size, target.data() + row * blank.size());
    std::copy_n(blank.data(), (width - length) * size, end);
  }
}

// The same bits as `hashes` in engine/keys.py.
uint64_t hash(uint64_t key, uint64_t number) {
  uint64_t bits = number * 0x9E3779B97F4A7C15 + key;
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
  return bits ^ bits >> 31;
}

void exchange(ChangingNumbers held, ChangingNumbers born, ChangingNumbers handles, uint64_t key, int64_t first) {
  if (born.size() != held.size()) throw nb::value_error("The arrays differ in size.");
  for (size_t i = 0; i < handles.size(); ++i) {
    const size_t slot = (hash(key, first + i) >> 32) * (held.size() + 1) >> 32;
    if (slot >= held.size()) continue;
    std::swap(held(slot), handles(i));
    born(slot) = first + i;
  }
}

// A counting sort on the top bits leaves about one hash in each bucket, so that an insertion sort has little to do.
void argsort_hashes(Hashes hashes, ChangingNumbers order) {
  const size_t count = hashes.size();
  if (order.size() != count) throw nb::value_error("The arrays differ in size.");
  std::optional<GilReleased> released;
  if (count * sizeof(uint64_t) >= kBytesWorthReleasing) released.emplace();
  const int bits = std::bit_width(count | 1);
  std::vector<size_t> next((size_t{1} << bits) + 1);
  for (size_t i = 0; i < count; ++i) ++next[(hashes(i) >> (64 - bits)) + 1];
  std::partial_sum(next.begin(), next.end(), next.begin());
  for (size_t i = 0; i < count; ++i) order(next[hashes(i) >> (64 - bits)]++) = i;
  for (size_t i = 1; i < count; ++i) {
    for (size_t j = i; j && hashes(order(j)) < hashes(order(j - 1)); --j) std::swap(order(j), order(j - 1));
  }
}

}  // namespace

void bind_runs(nb::module_& module) {
  module.def("copy_runs", &copy_runs);
  module.def("pad_runs", &pad_runs);
  module.def("exchange", &exchange);
  module.def("argsort_hashes", &argsort_hashes);
}

}  // namespace feedline
