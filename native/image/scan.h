// Decodes the coefficients of a valid, sequential JPEG scan. It reports failure on anything else, and never guesses.
#pragma once

#include <memory>
#include <span>
#include <string_view>

#include "huffman.h"
#include "pixels.h"

namespace feedline::image {

// The bytes from one marker to the next, a few thousand at a time, without the zero that follows each 0xFF.
class Unstuffed {
 public:
  // The most that a unit reads: 10 blocks of 64 words of 16 bits, each with a value of 15, and the reader's lookahead.
  static constexpr int kMaxUnitBytes = 10 * 64 * 31 / 8 + 32;

  explicit Unstuffed(std::string_view data) : rest_(data) {}

  // Makes it safe to read kMaxUnitBytes from `position`. Those past a marker mean nothing.
  void prepare() {
    if (size_ - position / 8 < kMaxUnitBytes && !at_marker_) top_up();
  }
  const std::uint8_t* bytes() const { return bytes_; }
  bool overrun() const { return position > size_ * 8; }
  // Moves past the restart marker `number`, unless something else comes next.
  bool restart(int number);
  // The rest of the data, from the first byte of which no bit has been read.
  std::string_view unread() const;

  int position = 0;  // In bits.

 private:
  static constexpr int kCapacity = 2 * kMaxUnitBytes + 1024;

  void top_up();

  std::string_view rest_;
  int size_ = 0;
  bool at_marker_ = false;
  std::uint8_t bytes_[kCapacity + kMaxUnitBytes] = {};
};

// A scan is a sequence of units (MCUs), each of which has the same few blocks of 64 coefficients.
class Scan {
 public:
  static constexpr int kMaxBlocks = 10, kMaxComponents = 4;
  using Coefficients = std::int16_t[64];

  struct Block {
    int component;
    StoredCode dc, ac;
    bool needs_ac;
  };

  // `data` starts at the scan's first coded byte. A `restart_interval` of 0 means that there are no restart markers.
  Scan(std::string_view data, std::span<const Block> blocks, int restart_interval, Instructions instructions);

  // Decodes the next unit into zeroed blocks, or skips it if `out` is null. Returns false if the data is invalid, and
  // must not be called again after that.
  bool next(Coefficients* const* out);
  std::string_view unread() const { return input_.unread(); }

 private:
  struct Part {
    const Code* dc;
    const AcCode* ac;
    int component;
    bool needs_ac;
  };

  template <bool kStore>
  bool read_unit(Coefficients* const* out);
#ifdef __x86_64__
  template <bool kStore>
  [[gnu::target("bmi,bmi2")]] bool read_unit_bmi2(Coefficients* const* out);
#endif

  Unstuffed input_;
  std::unique_ptr<Code> dc_codes_[kMaxBlocks];
  std::unique_ptr<AcCode> ac_codes_[kMaxBlocks];
  Part parts_[kMaxBlocks];
  int part_count_;
  std::uint16_t last_dc_[kMaxComponents] = {};  // Unsigned, since a sum may wrap around.
  int restart_interval_, until_restart_, restarts_ = 0;
  [[maybe_unused]] bool bmi2_ = false;
};

}  // namespace feedline::image
