#include "copy.h"

#include <algorithm>
#include <cstring>

#ifdef __x86_64__
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

namespace feedline::image {
namespace {

// A kChannels of 0 stands for any number.
template <int kChannels>
void mirror_portable(Input source, Output out) {
  const int channels = kChannels ? kChannels : out.channels, bytes = out.row_bytes();
  for (int y = 0; y < out.height; ++y) {
    const std::uint8_t* last = source.row(y) + bytes - channels;
    std::uint8_t* to = out.row(y);
    for (int at = 0; at < bytes; at += channels) std::memcpy(to + at, last - at, channels);
  }
}

#ifdef __x86_64__
// Each step reverses the whole pixels at the end of 16 bytes; the next step overwrites the bytes left over.
[[gnu::target("avx2")]] void mirror_avx2(Input source, Output out) {
  const int channels = out.channels, bytes = out.row_bytes(), step = 16 / channels * channels;
  std::int8_t order[16] = {};
  for (int i = 0; i < step; ++i) order[i] = static_cast<std::int8_t>(16 - (i / channels + 1) * channels + i % channels);
  const __m128i reverse = _mm_loadu_si128(reinterpret_cast<const __m128i*>(order));
  for (int y = 0; y < out.height; ++y) {
    const std::uint8_t* end = source.row(y) + bytes;
    std::uint8_t* to = out.row(y);
    int at = 0;
    for (; at + 16 <= bytes; at += step) {
      const __m128i pixels = _mm_loadu_si128(reinterpret_cast<const __m128i*>(end - at - 16));
      _mm_storeu_si128(reinterpret_cast<__m128i*>(to + at), _mm_shuffle_epi8(pixels, reverse));
    }
    for (; at < bytes; at += channels) std::copy_n(end - at - channels, channels, to + at);
  }
}
#elif defined(__aarch64__)
// Each step splits 16 pixels into their channels, reverses each channel, and interleaves them again.
template <int kChannels>
void mirror_neon(Input source, Output out) {
  static constexpr std::uint8_t kOrder[] = {15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0};
  const uint8x16_t reverse = vld1q_u8(kOrder);
  for (int y = 0; y < out.height; ++y) {
    for (int next = 0; next < out.width; next += 16) {
      const int x = std::min(next, out.width - 16);  // The last step overlaps the one before it.
      const std::uint8_t* from = source.row(y) + (out.width - 16 - x) * kChannels;
      std::uint8_t* to = out.row(y) + x * kChannels;
      if constexpr (kChannels == 1) {
        vst1q_u8(to, vqtbl1q_u8(vld1q_u8(from), reverse));
      } else {
        uint8x16x3_t planes = vld3q_u8(from);
        for (uint8x16_t& plane : planes.val) plane = vqtbl1q_u8(plane, reverse);
        vst3q_u8(to, planes);
      }
    }
  }
}
#endif

}  // namespace

void copy(Input source, Output out, bool mirror, [[maybe_unused]] Instructions instructions) {
  if (source.height != out.height || source.width != out.width || source.channels != out.channels) {
    throw std::invalid_argument("the source and the output differ in shape");
  }
  if (!mirror) {
    for (int y = 0; y < out.height; ++y) std::memcpy(out.row(y), source.row(y), out.row_bytes());
    return;
  }
#ifdef __x86_64__
  if (instructions == Instructions::avx2 && out.channels <= 16) return mirror_avx2(source, out);
#elif defined(__aarch64__)
  if (instructions == Instructions::neon && out.width >= 16) {
    if (out.channels == 1) return mirror_neon<1>(source, out);
    if (out.channels == 3) return mirror_neon<3>(source, out);
  }
#endif
  if (out.channels == 1) return mirror_portable<1>(source, out);
  if (out.channels == 3) return mirror_portable<3>(source, out);
  mirror_portable<0>(source, out);
}

}  // namespace feedline::image
