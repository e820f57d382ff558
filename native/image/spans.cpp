#include "spans.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <stdexcept>

namespace feedline::image {
namespace {

// TensorFlow's plain bicubic looks its weights up in a table, so it rounds positions to this part of a pixel.
constexpr float kCubicSteps = 1024;

float radius_of(Kernel kernel) {
  switch (kernel) {
    case Kernel::lanczos5:
      return 5;
    case Kernel::lanczos3:
      return 3;
    case Kernel::bicubic:
    case Kernel::mitchellcubic:
      return 2;
    case Kernel::gaussian:
      return 1.5f;
    default:
      return 1;
  }
}

float weight_at(Kernel kernel, float x) {
  constexpr float pi = std::numbers::pi_v<float>;
  const float radius = radius_of(kernel);
  if (x >= radius) return 0;
  switch (kernel) {
    case Kernel::lanczos3:
    case Kernel::lanczos5:
      return x <= 1e-3f ? 1 : radius * std::sin(pi * x) * std::sin(pi * x / radius) / (pi * pi * x * x);
    case Kernel::gaussian:
      return std::exp(-2 * x * x);
    case Kernel::bicubic:
      return x < 1 ? (1.5f * x - 2.5f) * x * x + 1 : ((2.5f - 0.5f * x) * x - 4) * x + 2;
    case Kernel::mitchellcubic:
      return x < 1 ? (7.f / 6 * x - 2) * x * x + 8.f / 9 : ((2 - 7.f / 18 * x) * x - 10.f / 3) * x + 16.f / 9;
    default:
      return 1 - x;
  }
}

// In pixels from the centre of the first input.
float place_of(int output, int inputs, int outputs, Grid grid) {
  const int less = grid == Grid::corners && outputs > 1;
  const float step = static_cast<float>(inputs - less) / (outputs - less);
  return grid == Grid::edges ? (output + 0.5f) * step - 0.5f : output * step;
}

float tabled_place(float place) { return std::rint(place * kCubicSteps) / kCubicSteps; }

// TensorFlow 1's bicubic has Keys' a = -0.75, and repeats the pixels at the edge.
void add_older_cubic(Spans& spans, float place, int inputs) {
  const int below = static_cast<int>(place), low = std::clamp(below - 1, 0, inputs - 1);
  const std::size_t start = spans.weights.size();
  spans.weights.resize(start + std::min(below + 2, inputs - 1) - low + 1);
  for (int i = below - 1; i <= below + 2; ++i) {
    const float x = std::abs(i - place);
    spans.weights[start + std::clamp(i, 0, inputs - 1) - low] +=
        x < 1 ? (1.25f * x - 2.25f) * x * x + 1 : ((3.75f - 0.75f * x) * x - 6) * x + 3;
  }
  spans.first.push_back(low);
  spans.splits.push_back(spans.weights.size());
}

}  // namespace

Spans::Spans(int inputs, int outputs, Sampling sampling) {
  const auto [kernel, antialias, grid] = sampling;
  if (grid != Grid::edges) {
    if (kernel != Kernel::bicubic || antialias) throw std::invalid_argument("this kernel lines up only the edges");
    for (int output = 0; output < outputs; ++output) {
      add_older_cubic(*this, tabled_place(place_of(output, inputs, outputs, grid)), inputs);
    }
    return;
  }
  const bool tabled = kernel == Kernel::bicubic && !antialias, area = kernel == Kernel::area;
  const float step = tabled || area ? static_cast<float>(inputs) / outputs : 1 / (static_cast<float>(outputs) / inputs);
  const float stretch = antialias ? std::max(step, 1.f) : 1, reach = radius_of(kernel) * stretch;
  const auto clamped = [&](float place) { return static_cast<int>(std::clamp<double>(place, 0, inputs - 1)); };
  for (int output = 0; output < outputs; ++output) {
    const float begin = output * step, end = (output + 1) * step;
    const float centre = tabled ? tabled_place(place_of(output, inputs, outputs, grid)) + 0.5f : (output + 0.5f) * step;
    const int low = clamped(area ? begin : std::ceil(centre - reach - 0.5f));
    const int high = std::max(low, clamped(area ? std::ceil(end) - 1 : centre + reach - 0.5f));
    float total = 0;
    for (int i = low; i <= high; ++i) {
      weights.push_back(area ? std::min<float>(end, i + 1) - std::max<float>(begin, i)
                             : weight_at(kernel, std::abs((i + 0.5f - centre) * (1 / stretch))));
      total += weights.back();
    }
    for (std::size_t k = splits.back(); k < weights.size() && total != 0; ++k) weights[k] *= 1 / total;
    first.push_back(low);
    splits.push_back(weights.size());
  }
}

std::vector<Between> neighbours(int inputs, int outputs, Grid grid) {
  std::vector<Between> found(outputs);
  for (int output = 0; output < outputs; ++output) {
    const float place = place_of(output, inputs, outputs, grid), below = std::floor(place);
    found[output] = {std::clamp(static_cast<int>(below), 0, inputs - 1),
                     std::clamp(static_cast<int>(std::ceil(place)), 0, inputs - 1), place - below};
  }
  return found;
}

}  // namespace feedline::image
