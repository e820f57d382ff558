// The protocol buffer wire format.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>
#include <stdexcept>
#include <string_view>

namespace feedline::wire {

static_assert(std::endian::native == std::endian::little, "words are loaded in the wire's byte order");

using Bytes = std::string_view;

struct Malformed : std::invalid_argument {
  Malformed() : std::invalid_argument("not a valid protocol buffer") {}
};

enum Type : unsigned { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };

constexpr size_t kLongestVarint = 10;
constexpr uint64_t kHighBits = 0x8080808080808080;

constexpr uint8_t tag(unsigned number, Type type = kDelimited) { return static_cast<uint8_t>(number << 3 | type); }

template <typename T>
T load(const char* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

// The first `count` bytes of a word, for a count up to 8. A table is faster than a shift where BMI2 cannot be assumed.
inline uint64_t low_bytes(uint64_t word, size_t count) {
  static constexpr uint64_t masks[] = {
      0, 0xff, 0xffff, 0xffffff, 0xffffffff, 0xffffffffff, 0xffffffffffff, 0xffffffffffffff, UINT64_MAX};
  return word & masks[count];
}

// Decodes the varint in `word`. The bytes after the varint must be zero.
inline uint64_t squeeze(uint64_t word) {
  word = (word & 0x007f007f007f007f) | (word & 0x7f007f007f007f00) >> 1;
  word = (word & 0x00003fff00003fff) | (word & 0x3fff00003fff0000) >> 2;
  return (word & 0x000000000fffffff) | (word & 0x0fffffff00000000) >> 4;
}

inline uint64_t take_varint(Bytes& rest) {
  uint64_t value = 0;
  for (size_t i = 0; i < rest.size() && i < kLongestVarint; ++i) {
    const uint64_t byte = static_cast<uint8_t>(rest[i]);
    value |= (byte & 0x7f) << (7 * i);
    if (byte < 0x80) {
      rest.remove_prefix(i + 1);
      return value;
    }
  }
  throw Malformed();
}

inline Bytes take_bytes(Bytes& rest, uint64_t count) {
  if (count > rest.size()) throw Malformed();
  const Bytes taken(rest.data(), count);
  rest.remove_prefix(count);
  return taken;
}

struct Field {
  uint64_t number;
  Type type;
  Bytes bytes;  // What follows the tag and any length: a varint is left encoded.

  bool is_message(uint64_t expected) const { return number == expected && type == kDelimited; }
};

inline Field take_field(Bytes& rest) {
  const uint64_t key = take_varint(rest);
  if (key < 8 || key > UINT32_MAX) throw Malformed();
  const auto type = static_cast<Type>(key & 7);
  uint64_t size;
  if (type == kDelimited) {
    size = take_varint(rest);
  } else if (type == kVarint) {
    Bytes after = rest;
    take_varint(after);
    size = rest.size() - after.size();
  } else if (type == kFixed32 || type == kFixed64) {
    size = type == kFixed32 ? 4 : 8;
  } else {
    throw Malformed();
  }
  return {key >> 3, type, take_bytes(rest, size)};
}

inline size_t varint_size(uint64_t value) { return (std::bit_width(value | 1) * 9 + 64) / 64; }

inline size_t delimited_size(size_t payload) { return 1 + (payload < 0x80 ? 1 : varint_size(payload)) + payload; }

inline char* put_varint(char* out, uint64_t value) {
  for (; value >= 0x80; value >>= 7) *out++ = static_cast<char>(value | 0x80);
  *out++ = static_cast<char>(value);
  return out;
}

// Writes a varint with almost no branching, for values whose lengths cannot be predicted. `out` needs room for the
// longest varint, whatever the value.
inline char* put_varint_with_slack(char* out, uint64_t value) {
  if (value >> 56) return put_varint(out, value);
  const size_t size = varint_size(value);
  value = (value & 0x000000000fffffff) | (value & 0x00fffffff0000000) << 4;
  value = (value & 0x00003fff00003fff) | (value & 0x0fffc0000fffc000) << 2;
  value = (value & 0x007f007f007f007f) | (value & 0x3f803f803f803f80) << 1;
  value |= low_bytes(kHighBits, size) >> 8;
  std::memcpy(out, &value, sizeof value);
  return out + size;
}

inline char* put_header(char* out, unsigned number, size_t payload) {
  *out++ = static_cast<char>(tag(number));
  return put_varint(out, payload);
}

}  // namespace feedline::wire
