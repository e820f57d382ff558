// Reads scattered records from local files.
#pragma once

#include "framing/frames.h"

namespace feedline::framing {

struct Extent {
  size_t file;
  int64_t start;
  size_t size;       // In the file, so with the frame if there is one.
  uint8_t* payload;  // Room for the record without its frame.
};

struct GatherResult {
  size_t done;  // The number of extents read. If that is not all, the other fields say what stopped the next.
  Stop stop;
  int error_number;
};

// Neighbouring extents share one read. Each `file` must be among `paths`, and a frame at least kOverhead long.
GatherResult gather(std::span<const char* const> paths, std::span<const Extent> extents, bool framed);

// Memory-maps files, which saves a system call for each small frame. Touching a mapped file that has shrunk kills the
// process. So only the operating system reads the mappings: it copies many frames in one call, and returns an error
// instead.
class MappedFiles {
 public:
  explicit MappedFiles(std::span<const char* const> paths);
  MappedFiles(const MappedFiles&) = delete;
  ~MappedFiles();

  // Returns how many leading frames it could read and verify. `gather` reads the rest, or tells what is wrong.
  size_t gather_frames(std::span<const Extent> extents) const;

 private:
  bool covers(const Extent& extent) const;

  std::vector<std::span<uint8_t>> mappings_;  // Empty for a file that could not be mapped.
};

}  // namespace feedline::framing
