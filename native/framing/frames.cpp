#include "framing/frames.h"

#include <algorithm>
#include <bit>

namespace feedline::framing {
namespace {

constexpr uint32_t kMaskOffset = 0xA282EAD8;
constexpr int kMaskRotation = 15;
constexpr size_t kLengthBytes = 8;

// Checks `data` against the masked checksum that follows it. Four bytes after `data` must be readable.
bool is_followed_by_checksum(ByteView data) {
  return mask(crc32c(data)) == load_unaligned<uint32_t>(data.data() + data.size());
}

uint8_t* write_with_checksum(ByteView data, uint8_t* out) {
  const uint32_t checksum = mask(crc32c(data));
  out = std::copy(data.begin(), data.end(), out);
  std::memcpy(out, &checksum, sizeof checksum);
  return out + sizeof checksum;
}

}  // namespace

uint32_t mask(uint32_t checksum) { return std::rotr(checksum, kMaskRotation) + kMaskOffset; }

std::optional<uint64_t> announced_length(ByteView data) {
  if (data.size() < kHeaderBytes || !is_followed_by_checksum(data.first(kLengthBytes))) return std::nullopt;
  return load_unaligned<uint64_t>(data.data());
}

Scan scan(ByteView data, uint64_t max_length, bool check_payloads) {
  std::vector<int64_t> bounds{0};
  for (ByteView rest = data; rest.size() >= kHeaderBytes;) {
    const auto length = announced_length(rest);
    if (!length) return {std::move(bounds), Stop::kBadHeader, 0};
    if (*length > max_length) return {std::move(bounds), Stop::kTooLong, *length};
    if (rest.size() < kOverhead || *length > rest.size() - kOverhead) {
      return {std::move(bounds), Stop::kIncomplete, *length};
    }
    if (check_payloads && !is_followed_by_checksum(rest.subspan(kHeaderBytes, *length))) {
      return {std::move(bounds), Stop::kBadPayload, *length};
    }
    rest = rest.subspan(*length + kOverhead);
    bounds.push_back(static_cast<int64_t>(data.size() - rest.size()));
  }
  return {std::move(bounds), Stop::kIncomplete, 0};
}

std::optional<Stop> check_frame(ByteView frame) {
  if (frame.size() < kOverhead) return Stop::kIncomplete;
  const size_t length = frame.size() - kOverhead;
  if (announced_length(frame) != length) return Stop::kBadHeader;
  if (!is_followed_by_checksum(frame.subspan(kHeaderBytes, length))) return Stop::kBadPayload;
  return std::nullopt;
}

std::optional<size_t> find_header(ByteView data) {
  for (size_t at = 0; at + kHeaderBytes <= data.size(); ++at) {
    // No file holds 2^48 bytes. This test is cheap, and spares the checksum nearly everywhere.
    if (load_unaligned<uint64_t>(&data[at]) >> 48 == 0 && announced_length(data.subspan(at))) return at;
  }
  return std::nullopt;
}

uint32_t length_for_checksum(uint32_t masked) { return crc32c_invert(std::rotl(masked - kMaskOffset, kMaskRotation)); }

uint8_t* write_frame(ByteView payload, uint8_t* out) {
  const uint64_t length = payload.size();
  out = write_with_checksum({reinterpret_cast<const uint8_t*>(&length), kLengthBytes}, out);
  return write_with_checksum(payload, out);
}

}  // namespace feedline::framing
