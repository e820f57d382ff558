// Scanning, resynchronising and gathering must agree on which frames of a file are sound.
#include <sys/mman.h>
#include <unistd.h>

#include "framing/gather.h"
#include "harness.h"

using namespace feedline;
using namespace feedline::framing;
using Buffer = std::vector<uint8_t>;

namespace {

void append_checksum(Buffer& file, size_t covered) {
  const uint32_t checksum = mask(crc32c_portable(ByteView(file).last(covered)));
  for (int shift = 0; shift < 32; shift += 8) file.push_back(checksum >> shift);
}

// Mutation does not find checksums, so the file is made of sound frames, sound headers of any length, and junk.
Buffer make_file(FuzzedDataProvider& input) {
  Buffer file;
  for (int pieces = input.ConsumeIntegralInRange(0, 12); pieces--;) {
    const Buffer piece = input.ConsumeBytes<uint8_t>(input.ConsumeIntegral<uint16_t>() >> input.ConsumeBool() * 11);
    const int kind = input.ConsumeIntegralInRange(0, 3);
    if (kind < 2) {
      file.resize(file.size() + piece.size() + kOverhead);
      write_frame(piece, &*(file.end() - piece.size() - kOverhead));
    } else {
      file.insert(file.end(), piece.begin(), piece.end());
      if (kind == 2 && file.size() >= 8) append_checksum(file, 8);
    }
  }
  if (!file.empty() && input.ConsumeBool()) file[input.ConsumeIntegralInRange<size_t>(0, file.size() - 1)] ^= 1;
  file.resize(file.size() - std::min(file.size(), input.ConsumeIntegralInRange<size_t>(0, kOverhead)));
  file.shrink_to_fit();
  return file;
}

// Returns where each frame that was found starts and ends.
std::vector<int64_t> scan_past_damage(ByteView file, uint64_t max_length, bool check_payloads) {
  std::vector<int64_t> places{0};
  for (size_t start = 0; start < file.size();) {
    const ByteView rest = file.subspan(start);
    const auto bounds = scan(rest, max_length, check_payloads).bounds;
    for (size_t i = 1; i < bounds.size(); ++i) {
      const auto stop = check_frame(rest.subspan(bounds[i - 1], bounds[i] - bounds[i - 1]));
      assert(!stop || (!check_payloads && stop == Stop::kBadPayload));
      places.push_back(start + bounds[i]);
    }
    start += bounds.back() + 1;
    const auto skipped = start < file.size() ? find_header(file.subspan(start)) : std::nullopt;
    if (!skipped) break;
    places.push_back(start += *skipped);
    const uint64_t length = announced_length(file.subspan(start)).value();
    assert(length >> 32 || length == length_for_checksum(load_unaligned<uint32_t>(&file[start + 8])));
  }
  return places;
}

const char* store(ByteView file) {
  static const int descriptor = memfd_create("frames", 0);
  static const std::string path = "/proc/self/fd/" + std::to_string(descriptor);
  assert(pwrite(descriptor, file.data(), file.size(), 0) == std::ssize(file) && !ftruncate(descriptor, file.size()));
  return path.c_str();
}

// The extents stand for an index that may be stale: frames that were found, or any bytes, also past the end.
void check_gather(ByteView file, const std::vector<int64_t>& places, FuzzedDataProvider& input) {
  const bool framed = input.ConsumeBool();
  const size_t lead = framed ? kHeaderBytes : 0, overhead = framed ? kOverhead : 0;
  const size_t least = std::max<size_t>(overhead, 1);  // An empty extent can be read anywhere.
  std::vector<Buffer> payloads(input.ConsumeIntegralInRange(0, 8));
  std::vector<Extent> extents;
  for (Buffer& payload : payloads) {
    const size_t i = input.ConsumeIntegralInRange<size_t>(0, places.size() - 1);
    const bool found = i + 1 < places.size();
    const int64_t start = found ? places[i] : input.ConsumeIntegral<uint64_t>() >> input.ConsumeIntegralInRange(1, 63);
    const size_t size = std::max<size_t>(least, found ? places[i + 1] - start : input.ConsumeIntegral<uint16_t>());
    payload.resize(size - overhead);
    extents.push_back({input.ConsumeBool(), start, size, payload.data()});
  }
  const auto is_sound = [&](const Extent& extent) {
    return extent.start + extent.size <= file.size() &&
           !(framed && check_frame(file.subspan(extent.start, extent.size)));
  };
  const size_t sound = std::find_if_not(extents.begin(), extents.end(), is_sound) - extents.begin();

  const std::vector<const char*> paths(2, store(file));
  const size_t mapped = framed && input.ConsumeBool() ? MappedFiles(paths).gather_frames(extents) : 0;
  assert(mapped + gather(paths, std::span(extents).subspan(mapped), framed).done == sound);
  for (size_t i = 0; i < sound; ++i) {
    assert(std::equal(payloads[i].begin(), payloads[i].end(), file.begin() + extents[i].start + lead));
  }
}

}  // namespace

void fuzz(FuzzedDataProvider& input) {
  const uint64_t max_length = UINT64_MAX >> input.ConsumeIntegralInRange(0, 63);
  const bool check_payloads = input.ConsumeBool();
  const Buffer file = make_file(input);
  assert(crc32c(file) == crc32c_portable(file));
  check_gather(file, scan_past_damage(file, max_length, check_payloads), input);
}
