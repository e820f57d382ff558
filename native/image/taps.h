// The weights of a resampling filter along one axis, in fixed point.
#pragma once

#include <cstdint>
#include <vector>

namespace feedline::image {

enum class Method { nearest, bilinear, bicubic };

struct Filter {
  Method method;
  bool antialias;
};

// The stretch [begin, begin + extent) of `length` pixels, where pixel i covers [i, i + 1).
struct Span {
  int length;
  double begin, extent;
};

// Output i is the sum over k < count of weights(i)[k] * source[first[i] + k], shifted down by kBits.
// `first` never falls and lies within the source; a tap past the source's end has no weight; weights sum to 1 << kBits.
struct Taps {
  static constexpr int kBits = 14;
  static constexpr int kHalf = 1 << (kBits - 1);

  Taps(Span span, int outputs, Filter filter);
  // Puts the outputs in the opposite order, after which `first` never rises.
  void reverse();
  const std::int16_t* weights(int output) const { return &table[static_cast<std::size_t>(output) * count]; }

  int count;  // Even, because the vector code multiplies in pairs.
  std::vector<int> first;
  std::vector<std::int16_t> table;
};

}  // namespace feedline::image
