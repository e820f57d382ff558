// Matches a whole entry that holds one packed number under a known key, a word at a time.
#pragma once

#include "example/messages.h"

namespace feedline::example {

// Such an entry is `0A size 0A length key 12 size kind size 0A size value`. All four sizes follow from the length of
// the value, so the bytes before the value can be compared with what they must be, and nothing is decoded on the way.
class ScalarPattern {
 public:
  ScalarPattern() = default;  // It matches nothing.

  ScalarPattern(Bytes key, Kind kind) {
    if (key.size() > kLongestKey) return;
    char bytes[kLongestKey + 12] = {wire::tag(1), 0, wire::tag(1), static_cast<char>(key.size())};
    char known[sizeof bytes] = {};
    std::ranges::copy(key, bytes + 4);
    std::fill_n(known, key.size() + 4, -1);
    known[1] = 0;
    words_ = (key.size() + 4 + 7) / 8;
    for (size_t i = 0; i < std::max<size_t>(words_, 2); ++i) {
      head_[i] = wire::load<uint64_t>(bytes + 8 * i);
      masks_[i] = wire::load<uint64_t>(known + 8 * i);
    }
    header_ = key.size() + 10;
    needed_ = header_ + 8;
    tail_ = wire::tag(2) | 4ull << 8 | uint64_t{wire::tag(kind)} << 16 | 2ull << 24 | uint64_t{wire::tag(1)} << 32;
  }

  // Each stores the value and moves past the entry, or returns false and does neither.

  bool take_float(Bytes& rest, void* out) const {
    if (rest.size() < needed_ || value_length(rest) != 4 || differences(rest.data(), 4)) return false;
    std::memcpy(out, rest.data() + header_, 4);
    rest.remove_prefix(header_ + 4);
    return true;
  }

  bool take_int64(Bytes& rest, void* out) const {
    if (rest.size() < needed_) return false;
    const size_t length = value_length(rest);
    if (length - 1 >= 8) return false;
    const uint64_t word = wire::low_bytes(wire::load<uint64_t>(rest.data() + header_), length);
    const uint64_t misplaced_ends = (word ^ wire::low_bytes(UINT64_MAX, length - 1)) & wire::kHighBits;
    if (differences(rest.data(), length) | misplaced_ends) return false;
    const uint64_t value = wire::squeeze(word);
    std::memcpy(out, &value, sizeof value);
    rest.remove_prefix(header_ + length);
    return true;
  }

 private:
  static constexpr size_t kLongestKey = 60;
  // Has a 1 in each of the three size bytes among the six bytes before the value.
  static constexpr uint64_t kSizeBytes = 1ull << 8 | 1ull << 24 | 1ull << 40;

  size_t value_length(Bytes rest) const { return static_cast<uint8_t>(rest[1]) + 2 - header_; }

  uint64_t differences(const char* at, size_t length) const {
    const auto word = [&](size_t i) { return (wire::load<uint64_t>(at + 8 * i) ^ head_[i]) & masks_[i]; };
    uint64_t found =
        word(0) | word(1) | ((wire::load<uint64_t>(at + header_ - 8) >> 16) ^ (tail_ + length * kSizeBytes));
    for (size_t i = 2; i < words_; ++i) found |= word(i);
    return found;
  }

  size_t needed_ = SIZE_MAX;  // Every load stays within this many bytes.
  size_t header_ = 0, words_ = 0;
  uint64_t tail_ = 0;  // The six bytes before a value of no length.
  uint64_t head_[(kLongestKey + 4) / 8] = {}, masks_[(kLongestKey + 4) / 8] = {};
};

}  // namespace feedline::example
