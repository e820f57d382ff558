// An allocator that keeps large freed blocks for the next chunk.
//
// Chunks are made on one thread and freed on another. malloc gives such blocks back to the kernel, so that every page
// of the next chunk faults, or strands them in one thread's arena.
#pragma once

#include <cstddef>

namespace feedline::recycler {

// As malloc, calloc, realloc and free, with which they cannot be mixed.
void* allocate(size_t size);
void* allocate_zeros(size_t count, size_t item_size);
void* reallocate(void* data, size_t size);
void release(void* data);

// Sets how many bytes of freed blocks may be kept, and returns how many are.
size_t set_limit(size_t limit);

struct Releaser {
  void operator()(void* data) const { release(data); }
};

}  // namespace feedline::recycler
