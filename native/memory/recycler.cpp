#include "memory/recycler.h"

#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <mutex>

#if defined(__linux__) && !defined(FEEDLINE_POSIX)
#define FEEDLINE_LINUX_CALLS
#endif

namespace feedline::recycler {
namespace {

// Both are hints. Without them, pages of the usual size arrive as they are touched.
#ifdef FEEDLINE_LINUX_CALLS
constexpr int kPopulate = MAP_POPULATE;
void ask_for_huge_pages(void* block, size_t length) { madvise(block, length, MADV_HUGEPAGE); }
#else
constexpr int kPopulate = 0;
void ask_for_huge_pages(void*, size_t) {}
#endif

constexpr size_t kSmallestMapped = 128 << 10, kLargest = SIZE_MAX / 4, kPage = 4096;
constexpr size_t kWorthHugePages = 4 << 20;  // As in NumPy's own handler.
constexpr size_t kMostMappings = 8192;       // Linux allows a process 65,530.

// What precedes an array's data.
struct alignas(std::max_align_t) Header {
  size_t room;  // The bytes available for data.
  bool mapped;
};
constexpr size_t kMappedOffset = 64;

Header& header_of(void* data) { return static_cast<Header*>(data)[-1]; }

void* labelled(void* block, size_t offset, Header header) {
  if (!block) return nullptr;
  void* data = static_cast<char*>(block) + offset;
  header_of(data) = header;
  return data;
}

std::atomic<size_t> mappings;

// Chunks differ a little in size, and the slack lets the next one fit.
size_t mapping_for(size_t size) {
  return (size + kMappedOffset + std::min(size / 8, kWorthHugePages)) / kPage * kPage + kPage;
}

void* map(size_t size) {
  if (size < kSmallestMapped || mappings >= kMostMappings) return nullptr;
  const size_t length = mapping_for(size);
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | (size < kWorthHugePages ? kPopulate : 0);
  void* block = mmap(nullptr, length, PROT_READ | PROT_WRITE, flags, -1, 0);
  if (block == MAP_FAILED) return nullptr;
  if (size >= kWorthHugePages) ask_for_huge_pages(block, length);
  mappings += 1;
  return labelled(block, kMappedOffset, {length - kMappedOffset, true});
}

void unmap(void* data) {
  munmap(static_cast<char*>(data) - kMappedOffset, header_of(data).room + kMappedOffset);
  mappings -= 1;
}

// Resizes a mapped block. If that fails, the block stays as it was.
void* remap(void* data, size_t room, size_t size) {
#ifdef FEEDLINE_LINUX_CALLS
  const size_t length = mapping_for(size);  // This moves pages, not bytes.
  void* block = mremap(static_cast<char*>(data) - kMappedOffset, room + kMappedOffset, length, MREMAP_MAYMOVE);
  if (block == MAP_FAILED) return nullptr;
  if (size >= kWorthHugePages) ask_for_huge_pages(block, length);
  return labelled(block, kMappedOffset, {length - kMappedOffset, true});
#else
  void* other = allocate(size);
  if (!other) return nullptr;
  std::memcpy(other, data, std::min(size, room));
  unmap(data);
  return other;
#endif
}

bool fits(size_t room, size_t size) { return size <= room && room / 2 <= size; }

class Shelf {
 public:
  std::mutex mutex;

  // Returns the newest block that fits, which is the likeliest to be in the processor's cache, or null.
  void* take(size_t size) {
    if (size < kSmallestMapped) return nullptr;
    const std::lock_guard lock(mutex);
    for (size_t i = count_; i--;) {
      if (fits(blocks_[i].room, size)) return remove(i);
    }
    // Free old blocks to make up for the new one. Otherwise sizes that are no longer wanted would add to peak memory.
    for (const size_t before = bytes_; bytes_ > limit_ / 2 && before - bytes_ < size;) unmap(remove(0));
    return nullptr;
  }

  bool put(void* data) {
    const size_t room = header_of(data).room;
    const std::lock_guard lock(mutex);
    if (room > limit_ || room < kSmallestMapped) return false;
    while (bytes_ + room > limit_ || count_ == std::size(blocks_)) unmap(remove(0));
    blocks_[count_++] = {data, room};
    bytes_ += room;
    return true;
  }

  size_t set_limit(size_t limit) {
    const std::lock_guard lock(mutex);
    limit_ = limit;
    while (bytes_ > limit_) unmap(remove(0));
    return bytes_;
  }

 private:
  struct Block {
    void* data;
    size_t room;
  };

  void* remove(size_t i) {
    const Block block = blocks_[i];
    std::memmove(blocks_ + i, blocks_ + i + 1, (--count_ - i) * sizeof(Block));
    bytes_ -= block.room;
    return block.data;
  }

  Block blocks_[512];  // Oldest first.
  size_t count_ = 0, bytes_ = 0, limit_ = 0;
} shelf;

[[gnu::constructor]] void prepare() {
  // A forked child must not inherit the lock while another thread holds it.
  pthread_atfork([] { shelf.mutex.lock(); }, [] { shelf.mutex.unlock(); }, [] { shelf.mutex.unlock(); });
  // Small blocks come from malloc. Freeing one large block raises glibc's trim threshold from 128 KB to twice that
  // block's size, so an arena keeps its free memory. Most programs soon do this anyway.
  void* volatile block = std::malloc(kWorthHugePages);
  std::free(block);
}

}  // namespace

size_t set_limit(size_t limit) { return shelf.set_limit(limit); }

void* allocate(size_t size) {
  if (size > kLargest) return nullptr;
  if (void* kept = shelf.take(size)) return kept;
  if (void* mapped = map(size)) return mapped;
  return labelled(std::malloc(size + sizeof(Header)), sizeof(Header), {size, false});
}

void* allocate_zeros(size_t count, size_t item_size) {
  size_t size;
  if (__builtin_mul_overflow(count, item_size, &size) || size > kLargest) return nullptr;
  if (void* kept = shelf.take(size)) return std::memset(kept, 0, size);
  if (void* mapped = map(size)) return mapped;
  return labelled(std::calloc(size + sizeof(Header), 1), sizeof(Header), {size, false});
}

void release(void* data) {
  if (!data) return;
  if (!header_of(data).mapped) return std::free(&header_of(data));
  if (!shelf.put(data)) unmap(data);
}

void* reallocate(void* data, size_t size) {
  if (!data) return allocate(size);
  if (size > kLargest) return nullptr;
  const auto [room, mapped] = header_of(data);
  if (mapped && fits(room, size)) return data;
  void* other = shelf.take(size);
  if (!other && !mapped) other = map(size);
  if (other) {
    std::memcpy(other, data, std::min(size, room));
    release(data);
    return other;
  }
  if (!mapped) return labelled(std::realloc(&header_of(data), size + sizeof(Header)), sizeof(Header), {size, false});
  return remap(data, room, size);
}

}  // namespace feedline::recycler
