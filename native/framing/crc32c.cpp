#include "framing/crc32c.h"

#include <array>
#include <bit>

#if defined(__x86_64__)
#include <nmmintrin.h>
#elif defined(__ARM_FEATURE_CRC32)
#include <arm_acle.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <arm_acle.h>
#include <sys/auxv.h>
#endif

namespace feedline {
namespace {

static_assert(std::endian::native == std::endian::little, "Words are loaded as they lie in the file");

constexpr uint32_t kPolynomial = 0x82F63B78;

// kTables[k][b] is the effect of byte b followed by k zero bytes.
constexpr auto kTables = [] {
  std::array<std::array<uint32_t, 256>, 8> tables{};
  for (uint32_t byte = 0; byte < 256; ++byte) {
    uint32_t state = byte;
    for (auto& table : tables) {
      for (int bit = 0; bit < 8; ++bit) state = (state >> 1) ^ (state & 1 ? kPolynomial : 0);
      table[byte] = state;
    }
  }
  return tables;
}();

using Kernel = uint32_t (*)(ByteView, uint32_t);

#if defined(__x86_64__)

constexpr size_t kLaneBytes = 64;

// kLaneShift[k][b] is what byte k of the state, if it is b, turns into over a lane of zeros.
constexpr auto kLaneShift = [] {
  std::array<std::array<uint32_t, 256>, 4> tables{};
  for (uint32_t byte = 0; byte < 256; ++byte) {
    uint32_t state = byte;
    for (size_t zeros = 1; zeros <= kLaneBytes; ++zeros) {
      state = (state >> 8) ^ kTables[0][state & 0xFF];
      if (kLaneBytes - zeros < 4) tables[kLaneBytes - zeros][byte] = state;
    }
  }
  return tables;
}();

__attribute__((target("sse4.2"))) uint32_t crc32c_hardware(ByteView data, uint32_t value) {
  const uint8_t* at = data.data();
  size_t left = data.size();
  uint64_t wide = ~value;
  // The instruction takes three cycles, but one can start in each cycle. Each lane starts from zero, so it does not
  // wait for the lane before it.
  for (; left >= kLaneBytes; at += kLaneBytes, left -= kLaneBytes) {
    uint64_t lane = 0;
    for (size_t i = 0; i < kLaneBytes; i += 8) lane = _mm_crc32_u64(lane, load_unaligned<uint64_t>(at + i));
    for (int k = 0; k < 4; ++k) lane ^= kLaneShift[k][(wide >> (8 * k)) & 0xFF];
    wide = lane;
  }
  for (; left >= 8; at += 8, left -= 8) wide = _mm_crc32_u64(wide, load_unaligned<uint64_t>(at));
  auto state = static_cast<uint32_t>(wide);
  for (; left; ++at, --left) state = _mm_crc32_u8(state, *at);
  return ~state;
}

Kernel best_kernel() {
  __builtin_cpu_init();
  return __builtin_cpu_supports("sse4.2") ? crc32c_hardware : crc32c_portable;
}

#elif defined(__ARM_FEATURE_CRC32) || (defined(__aarch64__) && defined(__linux__))

#ifndef __ARM_FEATURE_CRC32
__attribute__((target("+crc")))
#endif
uint32_t crc32c_hardware(ByteView data, uint32_t value) {
  uint32_t state = ~value;
  for (; data.size() >= 8; data = data.subspan(8)) state = __crc32cd(state, load_unaligned<uint64_t>(data.data()));
  for (uint8_t byte : data) state = __crc32cb(state, byte);
  return ~state;
}

#ifdef __ARM_FEATURE_CRC32
Kernel best_kernel() { return crc32c_hardware; }
#else
Kernel best_kernel() { return getauxval(AT_HWCAP) & HWCAP_CRC32 ? crc32c_hardware : crc32c_portable; }
#endif

#else

Kernel best_kernel() { return crc32c_portable; }

#endif

const Kernel kKernel = best_kernel();

}  // namespace

uint32_t crc32c(ByteView data, uint32_t value) { return kKernel(data, value); }

uint32_t crc32c_portable(ByteView data, uint32_t value) {
  uint32_t state = ~value;
  for (; data.size() >= 8; data = data.subspan(8)) {
    const uint64_t word = load_unaligned<uint64_t>(data.data()) ^ state;
    state = 0;
    for (int k = 0; k < 8; ++k) state ^= kTables[7 - k][(word >> (8 * k)) & 0xFF];
  }
  for (uint8_t byte : data) state = (state >> 8) ^ kTables[0][(state ^ byte) & 0xFF];
  return ~state;
}

uint32_t crc32c_invert(uint32_t checksum) {
  // Runs the shift register backwards: its top bit tells whether the polynomial was added.
  uint32_t state = ~checksum;
  for (int bit = 0; bit < 64; ++bit) state = state >> 31 ? ((state ^ kPolynomial) << 1) | 1 : state << 1;
  return ~state;
}

}  // namespace feedline
