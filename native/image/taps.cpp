#include "taps.h"

#include <algorithm>
#include <cmath>

namespace feedline::image {
namespace {

double triangle(double distance) { return std::max(0.0, 1 - distance); }

// Keys' cubic with a = -0.5, as in Pillow and TensorFlow.
double cubic(double distance) {
  if (distance < 1) return (1.5 * distance - 2.5) * distance * distance + 1;
  return distance < 2 ? ((2.5 - 0.5 * distance) * distance - 4) * distance + 2 : 0;
}

}  // namespace

Taps::Taps(Span span, int outputs, Filter filter) : first(outputs) {
  const bool nearest = filter.method == Method::nearest, bicubic = filter.method == Method::bicubic;
  const double stretch = filter.antialias ? std::max(1.0, span.extent / outputs) : 1.0;
  const double radius = nearest ? 0 : (bicubic ? 2 : 1) * stretch;
  const int reach = static_cast<int>(std::clamp<double>(std::ceil(2 * radius), 1, span.length));
  count = reach + reach % 2;
  table.resize(static_cast<std::size_t>(outputs) * count);

  std::vector<double> sums(reach);
  for (int output = 0; output < outputs; ++output) {
    const double centre = span.begin + (output + 0.5) * span.extent / outputs;
    const int start =
        static_cast<int>(std::clamp<double>(nearest ? centre : centre - radius + 0.5, 0, span.length - 1));
    const int used = std::min(reach, span.length - start);
    double total = 0;
    for (int k = 0; k < used; ++k) {
      const double distance = std::abs(start + k + 0.5 - centre) / stretch;
      sums[k] = total += nearest ? 1 : bicubic ? cubic(distance) : triangle(distance);
    }
    // Rounding the running sum, not each weight, keeps flat areas flat however many taps there are.
    const double unit = (1 << kBits) / total;
    long given = 0;
    for (int k = 0; k < used; ++k) {
      const long rounded = std::lrint(sums[k] * unit);
      table[static_cast<std::size_t>(output) * count + k] = static_cast<std::int16_t>(rounded - given);
      given = rounded;
    }
    first[output] = start;
  }
}

void Taps::reverse() {
  std::ranges::reverse(first);
  std::ranges::reverse(table);
  for (auto own = table.begin(); own != table.end(); own += count) std::reverse(own, own + count);
}

}  // namespace feedline::image
