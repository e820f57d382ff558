// What the image kernels share. Pixels are interleaved bytes, and each row is contiguous.
#pragma once

#include <cstddef>
#include <cstdint>
#include <stdexcept>

namespace feedline::image {

// Keeps every offset within a row, in bytes, inside an int.
inline constexpr int kMaxRowBytes = 1 << 30;

struct Box {
  int y, x, height, width;

  void require_within(int image_height, int image_width) const {
    if (y < 0 || x < 0 || height < 1 || width < 1 || height > image_height - y || width > image_width - x) {
      throw std::invalid_argument("the region is empty or lies outside the image");
    }
  }

  // The pixels that this box touches in a copy of the image that is `reduction` times smaller.
  Box reduced(int reduction) const {
    if (reduction < 1 || y < 0 || x < 0 || height < 1 || width < 1 || y > kMaxRowBytes - height ||
        x > kMaxRowBytes - width) {
      throw std::invalid_argument("the region or its reduction is out of range");
    }
    const int top = y / reduction, left = x / reduction;
    return {top, left, (y + height - 1) / reduction + 1 - top, (x + width - 1) / reduction + 1 - left};
  }
};

template <class Byte>
struct View {
  Byte* data;
  int height, width, channels;
  std::ptrdiff_t stride;

  Byte* row(int y) const { return data + y * stride; }
  int row_bytes() const { return width * channels; }
};

using Input = View<const std::uint8_t>;
using Output = View<std::uint8_t>;

// The vector paths give the same bytes as the portable ones.
enum class Instructions { portable, avx2, neon };

inline Instructions best_instructions() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) return Instructions::avx2;
#endif
#ifdef __aarch64__
  return Instructions::neon;  // Every 64-bit Arm processor has it.
#else
  return Instructions::portable;
#endif
}

}  // namespace feedline::image
