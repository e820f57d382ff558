// TFRecord frames: an 8-byte length, its masked CRC32C, the payload, and the payload's masked CRC32C.
#pragma once

#include <optional>
#include <vector>

#include "framing/crc32c.h"

namespace feedline::framing {

constexpr size_t kHeaderBytes = 12;
constexpr size_t kFooterBytes = 4;
constexpr size_t kOverhead = kHeaderBytes + kFooterBytes;

// Why the frame at some place cannot be taken.
enum class Stop { kIncomplete, kBadHeader, kBadPayload, kTooLong };

struct Scan {
  std::vector<int64_t> bounds;  // Where each sound frame starts, and where the last one ends.
  Stop stop;
  uint64_t length;  // The length that the frame after them announces, or 0 if it has no sound header.
};

uint32_t mask(uint32_t checksum);

// The payload length, if `data` starts with a sound header.
std::optional<uint64_t> announced_length(ByteView data);

// Walks the frames at the start of `data`.
Scan scan(ByteView data, uint64_t max_length, bool check_payloads);

// What is wrong with `frame`, unless it is exactly one sound frame.
std::optional<Stop> check_frame(ByteView frame);

// The offset of the first sound header.
std::optional<size_t> find_header(ByteView data);

// The length below 2^32 that a header with this checksum field was written for.
uint32_t length_for_checksum(uint32_t masked);

// Writes `payload.size() + kOverhead` bytes and returns their end.
uint8_t* write_frame(ByteView payload, uint8_t* out);

}  // namespace feedline::framing
