#pragma once

#include "pixels.h"

namespace feedline::image {

// Copies `source` to `out`, of the same shape, left and right swapped if `mirror`.
void copy(Input source, Output out, bool mirror, Instructions instructions);

}  // namespace feedline::image
