// The weights of a float resize along one axis.
#pragma once

#include <vector>

namespace feedline::image {

enum class Kernel { bilinear, bicubic, area, lanczos3, lanczos5, gaussian, mitchellcubic };

// Output i is the sum of the inputs from `first[i]` on, times the weights from `splits[i]` to `splits[i + 1]`.
struct Spans {
  Spans(int inputs, int outputs, Kernel kernel, bool antialias);

  std::vector<int> first;
  std::vector<std::size_t> splits{0};
  std::vector<float> weights;
};

// The two inputs around an output, and how far it lies from the lower towards the upper.
struct Between {
  int lower, upper;
  float fraction;
};

std::vector<Between> neighbours(int inputs, int outputs);

}  // namespace feedline::image
