// Counts and decodes packed varints, such as a text's tokens.
#pragma once

#include <array>

#include "example/wire.h"

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace feedline::wire {

// Counts packed varints, and checks that each is whole and no longer than a varint can be.
inline size_t count_varints(Bytes packed) {
  // This loop has no branch, so it is vectorized. A varint that is too long sets the continuation bit in all four bytes
  // of some group, and only then is the exact check below needed.
  uint32_t full_groups = 0;
  size_t continued = 0, i = 0;
  for (; i + 4 <= packed.size(); i += 4) {
    const uint32_t high = load<uint32_t>(packed.data() + i) >> 7 & 0x01010101;
    const uint32_t halves = high + (high >> 16), sum = (halves + (halves >> 8)) & 7;
    full_groups |= sum;
    continued += sum;
  }
  for (; i < packed.size(); ++i) continued += static_cast<uint8_t>(packed[i]) >> 7;
  if (!packed.empty() && static_cast<uint8_t>(packed.back()) >= 0x80) throw Malformed();
  if (full_groups & 4) {
    for (size_t unfinished = 0; const char byte : packed) {
      unfinished = (unfinished + 1) * (static_cast<uint8_t>(byte) >> 7);
      if (unfinished >= kLongestVarint) throw Malformed();
    }
  }
  return packed.size() - continued;
}

// The ends of the varints in 64 bytes are found at once, so that no branch depends on a value's length and no value
// waits for the one before it.
inline int64_t* decode_varints_portable(Bytes packed, int64_t* out) {
  while (packed.size() >= 8) {
    const size_t words = std::min<size_t>(8, packed.size() / 8 - 1);
    uint64_t ends = 0;
    for (size_t i = 0; i < words; ++i) {
      ends |= ((~load<uint64_t>(packed.data() + 8 * i) & kHighBits) * 0x0002040810204081 >> 56) << (8 * i);
    }
    if (!ends) break;
    size_t start = 0;
    for (; ends; ends &= ends - 1) {
      const size_t stop = std::countr_zero(ends) + 1;
      if (stop - start <= 8) [[likely]] {
        *out++ = squeeze(low_bytes(load<uint64_t>(packed.data() + start), stop - start));
      } else {
        Bytes varint(packed.data() + start, stop - start);
        *out++ = take_varint(varint);
      }
      start = stop;
    }
    packed.remove_prefix(start);
  }
  while (!packed.empty()) *out++ = take_varint(packed);
  return out;
}

#if defined(__x86_64__)

// A table of byte shuffles, indexed by the mask of the bytes that end a varint in the upper 8 of 16 bytes. Each shuffle
// puts each such byte in a 32-bit lane of its own, with the 3 bytes before it.
alignas(32) inline constexpr auto kLanesOfEnds = [] {
  std::array<std::array<uint8_t, 32>, 256> shuffles{};
  for (unsigned ends = 0; ends < 256; ++ends) {
    for (unsigned end = 0, filled = 0; end < 8; ++end) {
      for (unsigned k = 0; k < 4 && (ends >> end & 1); ++k) shuffles[ends][filled++] = 5 + end + k;
    }
  }
  return shuffles;
}();

// Decodes 8 bytes a step for as long as no value takes more than 4, and moves `packed` past what it decoded.
__attribute__((target("avx2,popcnt"))) inline int64_t* decode_short_varints(Bytes& packed, int64_t* out,
                                                                            const int64_t* end) {
  uint64_t before = 0;
  size_t at = 0;
  for (; at + 8 <= packed.size() && end - out >= 8; at += 8) {
    const uint64_t word = load<uint64_t>(packed.data() + at);
    const __m128i bytes = _mm_set_epi64x(word, before);
    const unsigned continued = _mm_movemask_epi8(bytes), pairs = continued & continued >> 1;
    if (pairs & pairs >> 2) break;
    const unsigned ends = ~continued >> 8 & 0xff;
    const auto* shuffle = reinterpret_cast<const __m256i*>(kLanesOfEnds[ends].data());
    __m256i lanes = _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(bytes), _mm256_load_si256(shuffle));
    // Shift out of each lane the bytes that belong to earlier varints.
    const __m256i earlier_ends = _mm256_andnot_si256(lanes, _mm256_set1_epi32(0x808080));
    __m256i shift = _mm256_setzero_si256();
    for (const int byte : {0, 0xff, 0xffff}) {
      shift = _mm256_sub_epi32(shift, _mm256_cmpgt_epi32(earlier_ends, _mm256_set1_epi32(byte)));
    }
    lanes = _mm256_and_si256(_mm256_srlv_epi32(lanes, _mm256_slli_epi32(shift, 3)), _mm256_set1_epi8(0x7f));
    lanes = _mm256_maddubs_epi16(_mm256_set1_epi16(static_cast<int16_t>(1 | 128 << 8)), lanes);
    lanes = _mm256_madd_epi16(lanes, _mm256_set1_epi32(1 | 1 << 30));
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(out), _mm256_cvtepu32_epi64(_mm256_castsi256_si128(lanes)));
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(out + 4), _mm256_cvtepu32_epi64(_mm256_extracti128_si256(lanes, 1)));
    out += std::popcount(ends);
    before = word;
  }
  while (at && static_cast<uint8_t>(packed[at - 1]) >= 0x80) --at;
  packed.remove_prefix(at);
  return out;
}

inline const bool kHasAvx2 = (__builtin_cpu_init(), __builtin_cpu_supports("avx2"));

#endif

// Decodes what `count_varints` accepted, and returns the end of the output. It may write anywhere before `end`.
inline int64_t* decode_varints(Bytes packed, int64_t* out, [[maybe_unused]] const int64_t* end) {
#if defined(__x86_64__)
  if (end - out >= 16 && kHasAvx2) out = decode_short_varints(packed, out, end);
#endif
  return decode_varints_portable(packed, out);
}

}  // namespace feedline::wire
