#include "framing_gather.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

namespace feedline::framing {
namespace {

constexpr size_t kMaxSharedRead = 256 << 10;

struct OpenFile {
  const int descriptor;
  ~OpenFile() {
    if (descriptor >= 0) close(descriptor);
  }
};

// Returns fewer than `size` bytes only at the end of the file, and -1 on an error.
ssize_t read_at(int descriptor, uint8_t* out, size_t size, int64_t offset) {
  size_t done = 0;
  while (done < size) {
    const ssize_t count = pread(descriptor, out + done, size - done, offset + done);
    if (count == 0) break;
    if (count > 0) {
      done += count;
    } else if (errno != EINTR) {
      return -1;
    }
  }
  return done;
}

}  // namespace

GatherResult gather(const char* path, std::span<const Extent> extents, bool framed) {
  const OpenFile file{open(path, O_RDONLY | O_CLOEXEC)};
  if (file.descriptor < 0) return {0, Stop::kIncomplete, errno};
  std::vector<uint8_t> scratch;
  for (size_t next = 0; next < extents.size();) {
    const int64_t start = extents[next].start;
    size_t size = extents[next].size;
    size_t end = next + 1;
    while (end < extents.size() && static_cast<size_t>(extents[end].start) == start + size &&
           size + extents[end].size <= kMaxSharedRead) {
      size += extents[end++].size;
    }
    if (scratch.size() < size) scratch.resize(size);
    const ssize_t count = read_at(file.descriptor, scratch.data(), size, start);
    if (count < 0) return {next, Stop::kIncomplete, errno};
    for (ByteView rest(scratch.data(), count); next < end; ++next) {
      const Extent& extent = extents[next];
      if (rest.size() < extent.size) return {next, Stop::kIncomplete, 0};
      ByteView record = rest.first(extent.size);
      if (framed) {
        if (const auto stop = check_frame(record)) return {next, *stop, 0};
        record = record.subspan(kHeaderBytes, record.size() - kOverhead);
      }
      std::copy(record.begin(), record.end(), extent.payload);
      rest = rest.subspan(extent.size);
    }
  }
  return {extents.size(), Stop::kIncomplete, 0};
}

}  // namespace feedline::framing
