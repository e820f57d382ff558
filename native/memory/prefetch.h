// Shuffled rows lie anywhere in memory, so a kernel asks for the next ones while it works on this one.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

namespace feedline {

// Prefetches the start of a range, and leaves the rest to the processor. A bad address is harmless: it is never read.
inline void prefetch(const void* data, size_t size, size_t offset = 0) {
  const uintptr_t first = reinterpret_cast<uintptr_t>(data) + offset;
  for (size_t i = 0; i < std::min<size_t>(size, 1024); i += 64) {
    __builtin_prefetch(reinterpret_cast<const void*>(first + i));
  }
}

}  // namespace feedline
