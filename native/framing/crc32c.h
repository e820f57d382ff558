// CRC32C (Castagnoli). `value` is the checksum of the bytes that came before.
#pragma once

#include <cstdint>
#include <cstring>
#include <span>

namespace feedline {

using ByteView = std::span<const uint8_t>;

// Uses the processor's CRC instruction where there is one.
uint32_t crc32c(ByteView data, uint32_t value = 0);
uint32_t crc32c_portable(ByteView data, uint32_t value = 0);

// The one number below 2^32 whose eight little-endian bytes have this checksum.
uint32_t crc32c_invert(uint32_t checksum);

template <typename Integer>
Integer load_unaligned(const uint8_t* source) {
  Integer value;
  std::memcpy(&value, source, sizeof value);
  return value;
}

}  // namespace feedline
