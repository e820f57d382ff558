// The two passes of a separable resize, a row at a time.
#pragma once

#include "pixels.h"
#include "taps.h"

namespace feedline::image {

// Vector code works in whole registers, so the buffers named below need this many spare bytes at their end.
inline constexpr int kSlack = 64;

// Resamples a row to a new width, from right to left if `mirror`.
class RowFilter {
 public:
  RowFilter(Span span, int width, int channels, Filter filter, bool mirror, Instructions instructions);
  // `out` needs kSlack spare bytes at its end, and `row` does not.
  void apply(const std::uint8_t* row, std::uint8_t* out);

 private:
  void apply_portable(std::uint8_t* out) const;
#ifdef __x86_64__
  void prepare_avx2();
  template <int kCount>
  [[gnu::target("avx2")]] void apply_avx2(std::uint8_t* out) const;
#elif defined(__aarch64__)
  bool neon_;
#endif

  Taps taps_;
  int width_, channels_, source_bytes_;
  std::vector<std::uint8_t> padded_;
  // For AVX2 only: each output's byte offset, and the weights in the order that the registers take them.
  std::vector<int> offsets_;
  std::vector<std::int16_t> lanes_;
};

// Writes the weighted sum of an even `count` of rows. Each of `rows` needs kSlack spare bytes, and `out` does not.
void blend_rows(const std::uint8_t* const* rows, const std::int16_t* weights, int count, std::uint8_t* out, int bytes,
                Instructions instructions);

}  // namespace feedline::image
