// Reads scattered records from a local file. It uses pread, because a mapped file that shrinks kills the process.
#pragma once

#include "framing.h"

namespace feedline::framing {

struct Extent {
  int64_t start;
  size_t size;       // In the file, so with the frame if there is one.
  uint8_t* payload;  // Room for the record without its frame.
};

struct GatherResult {
  size_t done;  // The number of extents read. If that is not all, the other fields say what stopped the next.
  Stop stop;
  int error_number;
};

// Neighbouring extents share one read. With `framed`, each must be at least kOverhead long.
GatherResult gather(const char* path, std::span<const Extent> extents, bool framed);

}  // namespace feedline::framing
