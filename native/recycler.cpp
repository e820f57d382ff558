// A NumPy memory handler that keeps freed blocks for the next chunk.
//
// Chunks are made on one thread and freed on another. malloc gives such blocks back to the kernel, so that every page
// of the next chunk faults, or strands them in one thread's arena. So large blocks are mapped here.
#include <nanobind/nanobind.h>
#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <mutex>

#include "example_numpy.h"

namespace feedline {
namespace {

constexpr size_t kSmallestMapped = 128 << 10, kLargest = SIZE_MAX / 4, kPage = 4096;
constexpr size_t kWorthHugePages = 4 << 20;  // As in NumPy's own handler.
constexpr size_t kMostMappings = 8192;       // Linux allows a process 65,530.

// What precedes an array's data.
struct alignas(std::max_align_t) Header {
  size_t room;  // For data.
  enum { kFromMalloc, kMapped, kGrown } origin;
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

// Chunks differ a little in size, and the slack lets the next one fit. Pages that are never touched cost nothing.
size_t mapping_for(size_t size) { return (size + kMappedOffset + std::min(size / 8, kWorthHugePages)) / kPage * kPage + kPage; }

void* map(size_t size) {
  if (size < kSmallestMapped || mappings >= kMostMappings) return nullptr;
  const size_t length = mapping_for(size);
  void* block = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (block == MAP_FAILED) return nullptr;
  if (size >= kWorthHugePages) madvise(block, length, MADV_HUGEPAGE);
  mappings += 1;
  return labelled(block, kMappedOffset, {length - kMappedOffset, Header::kMapped});
}

void unmap(void* data) {
  munmap(static_cast<char*>(data) - kMappedOffset, header_of(data).room + kMappedOffset);
  mappings -= 1;
}

class Shelf {
 public:
  std::mutex mutex;

  // The newest block that is at most twice the size, being the likeliest to be in the processor's cache, or null.
  void* take(size_t size) {
    if (size < kSmallestMapped) return nullptr;
    const std::lock_guard lock(mutex);
    for (size_t i = count_; i--;) {
      if (blocks_[i].room >= size && blocks_[i].room / 2 <= size) return remove(i);
    }
    return nullptr;
  }

  bool put(void* data) {
    const size_t room = header_of(data).room;
    const std::lock_guard lock(mutex);
    if (room > limit_) return false;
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

void* allocate(void*, size_t size) {
  if (size > kLargest) return nullptr;
  if (void* kept = shelf.take(size)) return kept;
  if (void* mapped = map(size)) return mapped;
  return labelled(std::malloc(size + sizeof(Header)), sizeof(Header), {size, Header::kFromMalloc});
}

void* allocate_zeros(void*, size_t count, size_t item_size) {
  size_t size;
  if (__builtin_mul_overflow(count, item_size, &size) || size > kLargest) return nullptr;
  if (void* kept = shelf.take(size)) return std::memset(kept, 0, size);
  if (void* mapped = map(size)) return mapped;
  return labelled(std::calloc(size + sizeof(Header), 1), sizeof(Header), {size, Header::kFromMalloc});
}

void release(void*, void* data, size_t) {
  if (!data) return;
  const auto origin = header_of(data).origin;
  if (origin == Header::kFromMalloc) return std::free(&header_of(data));
  // What grew to its size will do so the next time too, and never ask for a block like this.
  if (origin == Header::kGrown || !shelf.put(data)) unmap(data);
}

void* reallocate(void*, void* data, size_t size) {
  if (!data) return allocate(nullptr, size);
  if (size > kLargest) return nullptr;
  const auto [room, origin] = header_of(data);
  if (origin != Header::kFromMalloc) {  // This moves pages, not bytes.
    const size_t length = mapping_for(size);
    void* block = mremap(static_cast<char*>(data) - kMappedOffset, room + kMappedOffset, length, MREMAP_MAYMOVE);
    if (block == MAP_FAILED) return nullptr;
    if (size >= kWorthHugePages) madvise(block, length, MADV_HUGEPAGE);
    return labelled(block, kMappedOffset, {length - kMappedOffset, Header::kGrown});
  }
  if (void* mapped = map(size)) {
    std::memcpy(mapped, data, std::min(size, room));
    std::free(&header_of(data));
    return mapped;
  }
  return labelled(std::realloc(&header_of(data), size + sizeof(Header)), sizeof(Header), {size, Header::kFromMalloc});
}

// Version 1 of PyDataMem_Handler, and the places of its functions in NumPy's table, which its ABI fixes.
struct {
  char name[127] = "feedline";
  uint8_t version = 1;
  void* context = nullptr;
  decltype(&allocate) malloc = allocate;
  decltype(&allocate_zeros) calloc = allocate_zeros;
  decltype(&reallocate) realloc = reallocate;
  decltype(&release) free = release;
} handler;
constexpr size_t kSetHandler = 304, kGetHandler = 305, kDefaultHandler = 306;

void** numpy_table() {
  const nb::object arrays = nb::module_::import_("numpy").attr("empty").attr("__self__");
  void* table = PyCapsule_GetPointer(arrays.attr("_ARRAY_API").ptr(), nullptr);
  if (!table) throw nb::python_error();
  return static_cast<void**>(table);
}

}  // namespace

void bind_recycler(nb::module_& module) {
  // A child of fork must not inherit the lock from a thread that it lacks.
  pthread_atfork([] { shelf.mutex.lock(); }, [] { shelf.mutex.unlock(); }, [] { shelf.mutex.unlock(); });
  void** const table = numpy_table();
  const auto set = reinterpret_cast<PyObject* (*)(PyObject*)>(table[kSetHandler]);
  const auto get = reinterpret_cast<PyObject* (*)()>(table[kGetHandler]);
  PyObject* const standard = *static_cast<PyObject**>(table[kDefaultHandler]);
  PyObject* const ours = owned(PyCapsule_New(&handler, "mem_handler", nullptr)).release().ptr();
  module.def("enter", [=] { return owned(get()).is(standard) && owned(set(ours)).is_valid(); });
  module.def("leave", [=] { owned(set(standard)); });
  module.def("set_limit", [](size_t limit) { return shelf.set_limit(limit); });
}

}  // namespace feedline
