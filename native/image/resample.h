// Resizing to float32 with TensorFlow's filters. The arithmetic is in TensorFlow's order, so the roundings agree too.
#pragma once

#include "pixels.h"
#include "spans.h"

namespace feedline::image {

// Strides count values, not bytes. `Value` is std::uint8_t or float.
template <class Value>
void resample(View<const Value> source, View<float> out, Sampling sampling);

}  // namespace feedline::image
