#include "resample.h"

#include <algorithm>
#include <utility>

namespace feedline::image {
namespace {

// Channels go four at a time. Rows end in spare values, and a pixel's spare lanes are overwritten by the next pixel.
constexpr int kLanes = 4;
using Lanes = float __attribute__((vector_size(kLanes * sizeof(float)), aligned(alignof(float)), may_alias));
using Row = std::vector<float>;

[[gnu::always_inline]] inline Lanes& lanes(float* at) { return *reinterpret_cast<Lanes*>(at); }

template <class Value>
[[gnu::always_inline]] inline void interpolate(View<const Value> source, View<float> out, Grid grid, int channels) {
  const auto rows = neighbours(source.height, out.height, grid), columns = neighbours(source.width, out.width, grid);
  const int inputs = source.width * channels, outputs = out.width * channels;
  Row given(inputs + kLanes), upper(outputs + kLanes), lower(outputs + kLanes);
  int upper_y = -1, lower_y = -1;
  const auto widen = [&](int y, float* into) __attribute__((always_inline)) {
    float* const values = given.data();
    std::copy_n(source.row(y), inputs, values);
    for (const auto [left, right, fraction] : columns) {
      for (int c = 0; c < channels; c += kLanes) {
        const Lanes from = lanes(values + left * channels + c), to = lanes(values + right * channels + c);
        lanes(into + c) = from + (to - from) * fraction;
      }
      into += channels;
    }
  };
  for (int y = 0; y < out.height; ++y) {
    const auto [top, bottom, fraction] = rows[y];
    if (top == lower_y && top != upper_y) std::swap(upper, lower), std::swap(upper_y, lower_y);
    if (top != upper_y) widen(upper_y = top, upper.data());
    if (bottom != lower_y) widen(lower_y = bottom, lower.data());
    const float *from = upper.data(), *to = lower.data();
    float* const into = out.row(y);
    for (int i = 0; i < outputs; ++i) into[i] = from[i] + (to[i] - from[i]) * fraction;
  }
}

template <class Value>
[[gnu::always_inline]] inline void convolve(View<const Value> source, View<float> out, Sampling sampling) {
  const Spans rows(source.height, out.height, sampling), columns(source.width, out.width, sampling);
  const int channels = out.channels, inputs = source.width * channels, outputs = out.width * channels;
  Row blended(inputs + kLanes), done(outputs + kLanes);
  float* const sums = blended.data();
  for (int y = 0; y < out.height; ++y) {
    std::fill_n(sums, inputs, 0.f);
    int next = rows.first[y];
    for (std::size_t k = rows.splits[y]; k < rows.splits[y + 1]; ++k) {
      const Value* const values = source.row(next++);
      const float weight = rows.weights[k];
      for (int i = 0; i < inputs; ++i) sums[i] += weight * values[i];
    }
    for (int x = 0; x < out.width; ++x) {
      for (int c = 0; c < channels; c += kLanes) {
        Lanes sum{};
        float* at = sums + columns.first[x] * channels + c;
        for (std::size_t k = columns.splits[x]; k < columns.splits[x + 1]; ++k, at += channels) {
          sum += columns.weights[k] * lanes(at);
        }
        lanes(done.data() + x * channels + c) = sum;
      }
    }
    std::copy_n(done.data(), outputs, out.row(y));
  }
}

template <class Value>
[[gnu::always_inline]] inline void run(View<const Value> source, View<float> out, Sampling sampling) {
  if (sampling.kernel != Kernel::bilinear || sampling.antialias) {
    convolve(source, out, sampling);
  } else if (out.channels == 3) {  // A constant lets the compiler drop the loop over channels.
    interpolate(source, out, sampling.grid, 3);
  } else {
    interpolate(source, out, sampling.grid, out.channels);
  }
}

#ifdef __x86_64__
template <class Value>
[[gnu::target("avx2")]] void run_avx2(View<const Value> source, View<float> out, Sampling sampling) {
  run(source, out, sampling);
}
#endif

}  // namespace

template <class Value>
void resample(View<const Value> source, View<float> out, Sampling sampling) {
  if (source.channels != out.channels) throw std::invalid_argument("the arrays differ in their channels");
#ifdef __x86_64__
  if (best_instructions() == Instructions::avx2) return run_avx2(source, out, sampling);
#endif
  run(source, out, sampling);
}

template void resample(View<const std::uint8_t>, View<float>, Sampling);
template void resample(View<const float>, View<float>, Sampling);

}  // namespace feedline::image
