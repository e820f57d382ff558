#include "convolve.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <type_traits>

#ifdef __x86_64__
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

namespace feedline::image {
namespace {

using std::int16_t, std::size_t, std::uint8_t;

uint8_t to_byte(int sum) { return static_cast<uint8_t>(std::clamp(sum >> Taps::kBits, 0, 255)); }

// Sums kChannels neighbouring channels at once, so that the compiler can keep them in registers.
template <int kChannels>
void filter_channels(const Taps& taps, const uint8_t* row, uint8_t* out, int width, size_t channels) {
  const int count = taps.count;
  for (int x = 0; x < width; ++x, out += channels) {
    const uint8_t* pixel = row + taps.first[x] * channels;
    const int16_t* weights = taps.weights(x);
    int sums[kChannels] = {};
    for (int k = 0; k < count; k += 2, pixel += 2 * channels) {
      for (int c = 0; c < kChannels; ++c) sums[c] += pixel[c] * weights[k] + pixel[channels + c] * weights[k + 1];
    }
    for (int c = 0; c < kChannels; ++c) out[c] = to_byte(sums[c] + Taps::kHalf);
  }
}

// Loops of a fixed length, which compilers turn into the baseline vector code of any processor.
void blend_portable(const uint8_t* const* rows, const int16_t* weights, int count, uint8_t* out, int bytes) {
  for (int at = 0; at < bytes; at += kSlack) {
    int sums[kSlack];
    std::fill_n(sums, kSlack, Taps::kHalf);
    for (int k = 0; k < count; ++k) {
      const uint8_t* row = rows[k] + at;
      for (int i = 0; i < kSlack; ++i) sums[i] += row[i] * weights[k];
    }
    std::transform(sums, sums + std::min(kSlack, bytes - at), out + at, to_byte);
  }
}

// The usual numbers of taps get unrolled loops of their own. 0 stands for any number.
template <class Kernel>
void with_fixed_count(int count, Kernel kernel) {
  if (count == 2) return kernel(std::integral_constant<int, 2>{});
  if (count == 4) return kernel(std::integral_constant<int, 4>{});
  if (count == 6) return kernel(std::integral_constant<int, 6>{});
  kernel(std::integral_constant<int, 0>{});
}

#ifdef __x86_64__
[[gnu::target("avx2")]] inline __m256i load(const void* from) {
  return _mm256_loadu_si256(static_cast<const __m256i*>(from));
}

[[gnu::target("avx2")]] inline __m256i add_products(__m256i sums, __m256i pairs, __m256i weights) {
  return _mm256_add_epi32(sums, _mm256_madd_epi16(pairs, weights));
}

// Each half of the result holds the same half of the four sums, in order.
[[gnu::target("avx2")]] inline __m256i to_bytes(const __m256i (&sums)[4]) {
  __m256i whole[4];
  for (int i = 0; i < 4; ++i) whole[i] = _mm256_srai_epi32(sums[i], Taps::kBits);
  return _mm256_packus_epi16(_mm256_packs_epi32(whole[0], whole[1]), _mm256_packs_epi32(whole[2], whole[3]));
}

template <int kCount>
[[gnu::target("avx2")]] void blend_avx2(const uint8_t* const* rows, const int16_t* weights, int count,
                                        uint8_t* __restrict out, int bytes) {
  if (kCount) count = kCount;
  const __m256i zero = _mm256_setzero_si256(), half = _mm256_set1_epi32(Taps::kHalf);
  for (int next = 0; next < bytes; next += 32) {
    const int at = std::min(next, bytes - 32);  // The last step overlaps the one before it.
    __m256i sums[4] = {half, half, half, half};
    for (int k = 0; k < count; k += 2) {
      int both;
      std::memcpy(&both, weights + k, sizeof both);
      const __m256i pair = _mm256_set1_epi32(both), upper = load(rows[k] + at), lower = load(rows[k + 1] + at);
      const __m256i left = _mm256_unpacklo_epi8(upper, lower), right = _mm256_unpackhi_epi8(upper, lower);
      sums[0] = add_products(sums[0], _mm256_unpacklo_epi8(left, zero), pair);
      sums[1] = add_products(sums[1], _mm256_unpackhi_epi8(left, zero), pair);
      sums[2] = add_products(sums[2], _mm256_unpacklo_epi8(right, zero), pair);
      sums[3] = add_products(sums[3], _mm256_unpackhi_epi8(right, zero), pair);
    }
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(out + at), to_bytes(sums));
  }
}
#elif defined(__aarch64__)
// The shift rounds, so the sums start from zero.
inline uint8x16_t to_bytes(int32x4_t a, int32x4_t b, int32x4_t c, int32x4_t d) {
  const uint16x8_t low = vqrshrun_high_n_s32(vqrshrun_n_s32(a, Taps::kBits), b, Taps::kBits);
  const uint16x8_t high = vqrshrun_high_n_s32(vqrshrun_n_s32(c, Taps::kBits), d, Taps::kBits);
  return vqmovn_high_u16(vqmovn_u16(low), high);
}

// Loads two weights into the first lanes. Loading four could pass the end of the table.
inline int16x4_t load_pair(const int16_t* weights) {
  std::int32_t both;
  std::memcpy(&both, weights, sizeof both);
  return vreinterpret_s16_s32(vdup_n_s32(both));
}

template <int kCount>
void blend_neon(const uint8_t* const* rows, const int16_t* weights, int count, uint8_t* __restrict out, int bytes) {
  if (kCount) count = kCount;
  for (int next = 0; next < bytes; next += 16) {
    const int at = std::min(next, bytes - 16);  // The last step overlaps the one before it.
    int32x4_t a = vdupq_n_s32(0), b = a, c = a, d = a;
    for (int k = 0; k < count; ++k) {
      const uint8x16_t pixels = vld1q_u8(rows[k] + at);
      const int16x8_t low = vreinterpretq_s16_u16(vmovl_u8(vget_low_u8(pixels)));
      const int16x8_t high = vreinterpretq_s16_u16(vmovl_high_u8(pixels));
      a = vmlal_n_s16(a, vget_low_s16(low), weights[k]);
      b = vmlal_high_n_s16(b, low, weights[k]);
      c = vmlal_n_s16(c, vget_low_s16(high), weights[k]);
      d = vmlal_high_n_s16(d, high, weights[k]);
    }
    vst1q_u8(out + at, to_bytes(a, b, c, d));
  }
}

// Byte shuffles, by the number of channels. `near` widens the first two pixels to four 16-bit values each, and `far`
// the next two. `pack` drops the padding from four pixels. An index out of range gives zero.
constexpr auto kShuffles = [] {
  struct Shuffles {
    uint8_t near[16], far[16], pack[16];
  };
  std::array<Shuffles, 5> all{};
  for (int size = 1; size <= 4; ++size) {
    for (int i = 0; i < 16; ++i) {
      const int source = i / 8 * size + i % 8 / 2;
      all[size].near[i] = static_cast<uint8_t>(i % 2 ? 255 : source);
      all[size].far[i] = static_cast<uint8_t>(i % 2 ? 255 : source + 2 * size);
      all[size].pack[i] = static_cast<uint8_t>(i / size * 4 + i % size);
    }
  }
  return all;
}();

// Computes four output pixels at a time. Each has a register, with 32 bits for each channel. One load holds the pixels
// of four taps.
template <int kCount>
void filter_neon(const Taps& taps, const uint8_t* row, uint8_t* __restrict out, int width, int channels) {
  const int count = kCount ? kCount : taps.count;
  const auto& shuffles = kShuffles[channels];
  const uint8x16_t near = vld1q_u8(shuffles.near), far = vld1q_u8(shuffles.far), pack = vld1q_u8(shuffles.pack);
  const int* first = taps.first.data();
  const int16_t* table = taps.table.data();
  const auto sum = [&](size_t x) __attribute__((always_inline)) {
    const uint8_t* pixel = row + first[x] * channels;
    const int16_t* weights = table + x * count;
    int32x4_t sums = vdupq_n_s32(0);
    int k = 0;
    for (; k + 4 <= count; k += 4, pixel += 4 * channels) {
      const uint8x16_t pixels = vld1q_u8(pixel);
      const int16x8_t left = vreinterpretq_s16_u8(vqtbl1q_u8(pixels, near));
      const int16x8_t right = vreinterpretq_s16_u8(vqtbl1q_u8(pixels, far));
      const int16x4_t four = vld1_s16(weights + k);
      sums = vmlal_high_lane_s16(vmlal_lane_s16(sums, vget_low_s16(left), four, 0), left, four, 1);
      sums = vmlal_high_lane_s16(vmlal_lane_s16(sums, vget_low_s16(right), four, 2), right, four, 3);
    }
    if (k == count) return sums;
    const int16x8_t last = vreinterpretq_s16_u8(vqtbl1q_u8(vld1q_u8(pixel), near));
    const int16x4_t two = load_pair(weights + k);
    return vmlal_high_lane_s16(vmlal_lane_s16(sums, vget_low_s16(last), two, 0), last, two, 1);
  };
  int x = 0;
  for (; x + 4 <= width; x += 4, out += 4 * channels) {
    vst1q_u8(out, vqtbl1q_u8(to_bytes(sum(x), sum(x + 1), sum(x + 2), sum(x + 3)), pack));
  }
  for (; x < width; ++x, out += channels) {
    const int32x4_t one = sum(x);
    vst1q_u8(out, to_bytes(one, one, one, one));
  }
}
#endif

}  // namespace

RowFilter::RowFilter(Span span, int width, int channels, Filter filter, bool mirror,
                     [[maybe_unused]] Instructions instructions)
    : taps_(span, width, filter),
      width_(width),
      channels_(channels),
      source_bytes_(span.length * channels),
      padded_(source_bytes_ + static_cast<size_t>(taps_.count) * channels + kSlack) {
  if (mirror) taps_.reverse();
#ifdef __x86_64__
  if (instructions == Instructions::avx2 && channels <= 4) prepare_avx2();
#elif defined(__aarch64__)
  neon_ = instructions == Instructions::neon && channels <= 4;
#endif
}

void RowFilter::apply(const uint8_t* row, uint8_t* out) {
  std::memcpy(padded_.data(), row, source_bytes_);
#ifdef __x86_64__
  if (!lanes_.empty()) return with_fixed_count(taps_.count, [&](auto fixed) { apply_avx2<fixed>(out); });
#elif defined(__aarch64__)
  const auto filter = [&](auto fixed) { filter_neon<fixed>(taps_, padded_.data(), out, width_, channels_); };
  if (neon_) return with_fixed_count(taps_.count, filter);
#endif
  apply_portable(out);
}

void RowFilter::apply_portable(uint8_t* out) const {
  if (channels_ == 3) return filter_channels<3>(taps_, padded_.data(), out, width_, 3);
  for (int c = 0; c < channels_; ++c) filter_channels<1>(taps_, padded_.data() + c, out + c, width_, channels_);
}

#ifdef __x86_64__
// Outputs go eight at a time through four registers: register r sums output r in its low half and r + 4 in its high
// half, a channel to each 32 bits, and takes two taps a step.
void RowFilter::prepare_avx2() {
  offsets_.resize((width_ + 7) / 8 * 8);
  lanes_.resize(offsets_.size() * taps_.count * 4);
  for (int x = 0; x < width_; ++x) {
    offsets_[x] = taps_.first[x] * channels_;
    int16_t* lane = &lanes_[static_cast<size_t>(x / 8) * taps_.count * 32 + x % 4 * 16 + x % 8 / 4 * 8];
    for (int k = 0; k < taps_.count; k += 2, lane += 64) {
      for (int c = 0; c < 4; ++c) std::copy_n(taps_.weights(x) + k, 2, lane + 2 * c);
    }
  }
}

template <int kCount>
[[gnu::target("avx2")]] void RowFilter::apply_avx2(uint8_t* out) const {
  const int channels = channels_, pairs = (kCount ? kCount : taps_.count) / 2;
  // Byte shuffles, by the number of channels. `spread` turns the first two pixels into a pair of 16-bit values for each
  // channel, and `further` does so for the next two. `pack` drops the padding from four pixels.
  static constexpr auto kShuffles = [] {
    struct {
      std::int8_t spread[5][32], further[5][32], pack[5][32];
    } all{};
    for (int size = 1; size <= 4; ++size) {
      for (int i = 0; i < 32; ++i) {
        all.spread[size][i] = static_cast<std::int8_t>(i % 2 ? -1 : i % 16 / 4 + i % 4 / 2 * size);
        all.further[size][i] = static_cast<std::int8_t>(i % 2 ? -1 : all.spread[size][i] + 2 * size);
        all.pack[size][i] = static_cast<std::int8_t>((i % 16 / size * 4 + i % 16 % size) % 16);
      }
    }
    return all;
  }();
  const __m256i spread = load(kShuffles.spread[channels]), further = load(kShuffles.further[channels]);
  const __m256i pack = load(kShuffles.pack[channels]), half = _mm256_set1_epi32(Taps::kHalf);
  const uint8_t* row = padded_.data();
  const int16_t* lanes = lanes_.data();
  for (const int *offsets = offsets_.data(), *end = offsets + offsets_.size(); offsets < end; offsets += 8) {
    __m256i sums[4] = {half, half, half, half};
    for (int r = 0; r < 4; ++r) {
      const uint8_t *low = row + offsets[r], *high = row + offsets[r + 4];
      // One load holds the pixels of two steps.
      for (int pair = 0; pair < pairs; pair += 2, low += 4 * channels, high += 4 * channels) {
        const __m256i pixels =
            _mm256_loadu2_m128i(reinterpret_cast<const __m128i*>(high), reinterpret_cast<const __m128i*>(low));
        const int16_t* weights = lanes + pair * 64 + r * 16;
        sums[r] = add_products(sums[r], _mm256_shuffle_epi8(pixels, spread), load(weights));
        if (pair + 1 < pairs) sums[r] = add_products(sums[r], _mm256_shuffle_epi8(pixels, further), load(weights + 64));
      }
    }
    lanes += pairs * 64;
    const __m256i packed = _mm256_shuffle_epi8(to_bytes(sums), pack);
    _mm_storeu_si128(reinterpret_cast<__m128i*>(out), _mm256_castsi256_si128(packed));
    _mm_storeu_si128(reinterpret_cast<__m128i*>(out + 4 * channels), _mm256_extracti128_si256(packed, 1));
    out += 8 * channels;
  }
}
#endif

void blend_rows(const uint8_t* const* rows, const int16_t* weights, int count, uint8_t* out, int bytes,
                [[maybe_unused]] Instructions instructions) {
#ifdef __x86_64__
  if (instructions == Instructions::avx2 && bytes >= 32) {
    return with_fixed_count(count, [&](auto fixed) { blend_avx2<fixed>(rows, weights, count, out, bytes); });
  }
#elif defined(__aarch64__)
  if (instructions == Instructions::neon && bytes >= 16) {
    return with_fixed_count(count, [&](auto fixed) { blend_neon<fixed>(rows, weights, count, out, bytes); });
  }
#endif
  blend_portable(rows, weights, count, out, bytes);
}

}  // namespace feedline::image
