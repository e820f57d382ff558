// A separable resize that streams: it holds only the source rows that one output row needs.
#pragma once

#include <functional>

#include "pixels.h"
#include "taps.h"

namespace feedline::image {

// The source is `reduction` times smaller than the image in which `box` is measured, so `box` may cut its pixels.
struct Resize {
  Box box;
  int reduction;
  Filter filter;
  Instructions instructions;
  bool mirror = false;  // Whether to swap the result's left and right.

  Box window() const { return box.reduced(reduction); }
};

// `row(y)` gives row y of the job's window, with the channels of `out`. It is asked for rising y, not always each one.
void resize_rows(const std::function<const std::uint8_t*(int)>& row, const Resize& job, Output out);

void resize(Input source, const Resize& job, Output out);

}  // namespace feedline::image
