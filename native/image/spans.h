// The weights of a float resize along one axis.
#pragma once

#include <vector>

namespace feedline::image {

enum class Kernel { bilinear, bicubic, area, lanczos3, lanczos5, gaussian, mitchellcubic };

// What lines up between input and output: their outer edges, their first pixels, or their first and last pixels.
// TensorFlow 1 used the latter two, with only the plain bilinear and bicubic kernels.
enum class Grid { edges, origin, corners };

struct Sampling {
  Kernel kernel;
  bool antialias;
  Grid grid;
};

// Output i is the sum of the inputs from `first[i]` on, times the weights from `splits[i]` to `splits[i + 1]`.
struct Spans {
  Spans(int inputs, int outputs, Sampling sampling);

  std::vector<int> first;
  std::vector<std::size_t> splits{0};
  std::vector<float> weights;
};

// The two inputs around an output, and how far it lies from the lower towards the upper.
struct Between {
  int lower, upper;
  float fraction;
};

std::vector<Between> neighbours(int inputs, int outputs, Grid grid);

}  // namespace feedline::image
