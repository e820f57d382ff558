#include "framing/gather.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <memory>

namespace feedline::framing {
namespace {

constexpr size_t kMaxSharedRead = 256 << 10;
constexpr size_t kMaxRead = 1 << 30;  // macOS refuses a read of 2 GiB or more.
constexpr size_t kMaxPiecesPerCall = 1024;

struct OpenFile {
  explicit OpenFile(const char* path) : descriptor(open(path, O_RDONLY | O_CLOEXEC)) {}
  OpenFile(const OpenFile&) = delete;
  ~OpenFile() {
    if (descriptor >= 0) close(descriptor);
  }

  const int descriptor;
};

// Returns fewer than `size` bytes only at the end of the file, and -1 on an error.
ssize_t read_at(int descriptor, uint8_t* out, size_t size, int64_t offset) {
  size_t done = 0;
  while (done < size) {
    const ssize_t count = pread(descriptor, out + done, std::min(size - done, kMaxRead), offset + done);
    if (count == 0) break;
    if (count > 0) {
      done += count;
    } else if (errno != EINTR) {
      return -1;
    }
  }
  return done;
}

// Copies `pieces` of this process's memory to `out`, and returns the number of bytes before the first fault.
size_t copy_through_kernel([[maybe_unused]] std::span<const iovec> pieces, [[maybe_unused]] iovec out) {
#if defined(__linux__) && !defined(FEEDLINE_POSIX)
  return std::max<ssize_t>(process_vm_writev(getpid(), pieces.data(), pieces.size(), &out, 1, 0), 0);
#else
  return 0;
#endif
}

// Checks the records that lie back to back in `data`, and copies them to their payloads.
GatherResult deliver(ByteView data, std::span<const Extent> extents, bool framed) {
  for (size_t i = 0; i < extents.size(); ++i) {
    if (data.size() < extents[i].size) return {i, Stop::kIncomplete, 0};
    ByteView record = data.first(extents[i].size);
    data = data.subspan(record.size());
    if (framed) {
      if (const auto stop = check_frame(record)) return {i, *stop, 0};
      record = record.subspan(kHeaderBytes, record.size() - kOverhead);
    }
    std::copy(record.begin(), record.end(), extents[i].payload);
  }
  return {extents.size(), Stop::kIncomplete, 0};
}

}  // namespace

GatherResult gather(std::span<const char* const> paths, std::span<const Extent> extents, bool framed) {
  std::unique_ptr<OpenFile> file;
  std::vector<uint8_t> scratch;
  for (size_t next = 0; next < extents.size();) {
    const Extent& first = extents[next];
    if (!next || first.file != extents[next - 1].file) file = std::make_unique<OpenFile>(paths[first.file]);
    if (file->descriptor < 0) return {next, Stop::kIncomplete, errno};
    size_t size = first.size, end = next + 1;
    while (end < extents.size() && extents[end].file == first.file &&
           static_cast<size_t>(extents[end].start) == first.start + size &&
           size + extents[end].size <= kMaxSharedRead) {
      size += extents[end++].size;
    }
    if (scratch.size() < size) scratch.resize(size);
    const ssize_t count = read_at(file->descriptor, scratch.data(), size, first.start);
    if (count < 0) return {next, Stop::kIncomplete, errno};
    const GatherResult part = deliver(ByteView(scratch.data(), count), extents.subspan(next, end - next), framed);
    next += part.done;
    if (next < end) return {next, part.stop, 0};
  }
  return {extents.size(), Stop::kIncomplete, 0};
}

MappedFiles::MappedFiles(std::span<const char* const> paths) : mappings_(paths.size()) {
  for (size_t i = 0; i < paths.size(); ++i) {
    const OpenFile file(paths[i]);
    struct stat status;
    if (file.descriptor < 0 || fstat(file.descriptor, &status)) continue;
    void* address = mmap(nullptr, status.st_size, PROT_READ, MAP_SHARED, file.descriptor, 0);
    if (address == MAP_FAILED) continue;
    madvise(address, status.st_size, MADV_RANDOM);
    mappings_[i] = {static_cast<uint8_t*>(address), static_cast<size_t>(status.st_size)};
  }
}

MappedFiles::~MappedFiles() {
  for (const auto mapping : mappings_) {
    if (!mapping.empty()) munmap(mapping.data(), mapping.size());
  }
}

bool MappedFiles::covers(const Extent& extent) const {
  return extent.file < mappings_.size() && extent.start + extent.size <= mappings_[extent.file].size();
}

size_t MappedFiles::gather_frames(std::span<const Extent> extents) const {
  const std::unique_ptr<uint8_t[]> scratch(new uint8_t[kMaxSharedRead]);
  std::vector<iovec> pieces;
  size_t done = 0;
  while (done < extents.size()) {
    pieces.clear();
    size_t size = 0;
    for (const Extent& extent : extents.subspan(done)) {
      if (!covers(extent) || size + extent.size > kMaxSharedRead || pieces.size() == kMaxPiecesPerCall) break;
      pieces.push_back({mappings_[extent.file].data() + extent.start, extent.size});
      size += extent.size;
    }
    const size_t copied = copy_through_kernel(pieces, {scratch.get(), size});
    if (!copied) break;
    const size_t delivered = deliver({scratch.get(), copied}, extents.subspan(done, pieces.size()), true).done;
    done += delivered;
    if (delivered < pieces.size()) break;
  }
  return done;
}

}  // namespace feedline::framing
