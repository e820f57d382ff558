// The messages inside an Example and a SequenceExample.
#pragma once

#include <optional>

#include "example/varints.h"

namespace feedline::example {

using wire::Bytes;

// The values are protobuf field numbers: Kind in a Feature, and Section in a SequenceExample. An Example has only the
// first section.
enum Kind : unsigned { kNoKind = 0, kBytes = 1, kFloat = 2, kInt64 = 3 };
enum Section : unsigned { kFeatures = 1, kFeatureLists = 2 };

struct Entry {
  Bytes key, value;
};

// Consumes one field, and returns it if it is a map entry. As in TensorFlow, an entry needs both a key and a value,
// which rejects most messages that only look like Examples.
[[gnu::noinline]] inline std::optional<Entry> take_entry(Bytes& rest) {
  const wire::Field outer = wire::take_field(rest);
  if (!outer.is_message(1)) return std::nullopt;
  Entry entry;
  for (Bytes parts = outer.bytes; !parts.empty();) {
    const wire::Field part = wire::take_field(parts);
    if (part.is_message(1)) entry.key = part.bytes;
    if (part.is_message(2)) entry.value = part.bytes;
  }
  if (!entry.key.data() || !entry.value.data()) throw wire::Malformed();
  return entry;
}

// Whether the next entry is under 128 bytes and has its key first. This usual kind needs no varint decoding.
inline bool starts_with_short_entry(Bytes rest) {
  const auto* at = reinterpret_cast<const uint8_t*>(rest.data());
  if (rest.size() < 6 || (wire::load<uint32_t>(rest.data()) & 0xff80ff) != wire::tag(1) * 0x010001u) return false;
  const size_t size = at[1], key = at[3];
  return size + 2 <= rest.size() && key + 4 <= size &&
         wire::load<uint16_t>(rest.data() + key + 4) == (wire::tag(2) | (size - key - 4) << 8);
}

// `take_entry`, with a shortcut for the usual kind.
inline std::optional<Entry> next_entry(Bytes& rest) {
  if (starts_with_short_entry(rest)) [[likely]] {
    const size_t size = static_cast<uint8_t>(rest[1]) + 2, key = static_cast<uint8_t>(rest[3]);
    const Entry entry{{rest.data() + 4, key}, {rest.data() + key + 6, size - key - 6}};
    rest.remove_prefix(size);
    return entry;
  }
  Bytes after = rest;  // Copies, so that `rest` and the result can stay in registers.
  const auto entry = take_entry(after);
  rest = after;
  if (!entry) return std::nullopt;
  return Entry{entry->key, entry->value};
}

// Calls `visit` with the bytes of each field `number` of a message.
template <typename Visit>
void for_each_message(Bytes message, unsigned number, Visit visit) {
  while (!message.empty()) {
    const wire::Field field = wire::take_field(message);
    if (field.is_message(number)) visit(field.bytes);
  }
}

// Calls `visit(entry, bytes that it takes)` in the record's order, for repeated keys too.
template <typename Visit>
void for_each_entry(Bytes record, Section section, Visit visit) {
  for_each_message(record, section, [&](Bytes rest) {
    while (!rest.empty()) {
      const size_t before = rest.size();
      if (const auto entry = next_entry(rest)) visit(*entry, before - rest.size());
    }
  });
}

// A Feature message that has been checked, so that decoding it cannot fail.
class Feature {
 public:
  Kind kind = kNoKind;
  size_t count = 0;
  size_t payload = 0;  // The bytes of the values themselves.

  explicit Feature(Bytes message) {
    while (!message.empty()) {
      const Bytes from_here = message;
      const wire::Field field = wire::take_field(message);
      // Lists of one kind are joined, and a list of another kind replaces them.
      if (field.type == wire::kDelimited && field.number <= kInt64 && field.number != kind) {
        kind = static_cast<Kind>(field.number);
        lists_ = from_here;
      }
    }
    const wire::Type unpacked = kind == kFloat ? wire::kFixed32 : kind == kInt64 ? wire::kVarint : wire::kDelimited;
    for_each_run([&](const wire::Field& run) {
      if (run.type != wire::kDelimited && run.type != unpacked) throw wire::Malformed();
      if (kind == kFloat && run.bytes.size() % 4) throw wire::Malformed();
      count += kind == kBytes ? 1 : kind == kFloat ? run.bytes.size() / 4 : wire::count_varints(run.bytes);
      payload += run.bytes.size();
    });
  }

  // Writes `count` values of the type that `kind` has: Bytes, float or int64_t.
  void decode(void* out) const {
    void* const start = out;
    for_each_run([&](const wire::Field& run) {
      if (kind == kInt64) {
        out = wire::decode_varints(run.bytes, static_cast<int64_t*>(out), static_cast<int64_t*>(start) + count);
      } else if (kind == kFloat) {
        out = std::copy(run.bytes.begin(), run.bytes.end(), static_cast<char*>(out));
      } else {
        out = std::copy_n(&run.bytes, 1, static_cast<Bytes*>(out));
      }
    });
  }

 private:
  template <typename Visit>
  void for_each_run(Visit visit) const {
    for_each_message(lists_, kind, [&](Bytes list) {
      while (!list.empty()) {
        const wire::Field run = wire::take_field(list);
        if (run.number == 1) visit(run);
      }
    });
  }

  Bytes lists_;
};

constexpr size_t value_size(Kind kind) { return kind == kBytes ? sizeof(Bytes) : kind == kFloat ? 4 : 8; }

// Decodes a Feature that is one packed number, as nearly every scalar is. Returns false for anything else.
inline bool decode_packed_scalar(Bytes message, Kind kind, void* out) {
  const size_t size = message.size(), length = size - 4;
  if (length - 1 >= wire::kLongestVarint) return false;
  const char* at = message.data();
  const size_t header = wire::tag(kind) | (size - 2) << 8 | wire::tag(1) << 16 | length << 24;
  if (wire::load<uint32_t>(at) != header) return false;
  if (kind == kFloat && length == 4) {
    std::memcpy(out, at + 4, 4);
    return true;
  }
  if (kind != kInt64) return false;
  uint64_t value;
  if (length <= 8) {
    // Two loads that stay inside the message, however short it is, and need no branch on its length.
    const uint64_t last = wire::load<uint32_t>(at + size - 4);
    const uint64_t word = (last << 32 | wire::load<uint32_t>(at + std::max<size_t>(size, 8) - 8)) >> (64 - 8 * length);
    if ((word & wire::kHighBits) != wire::low_bytes(wire::kHighBits, length) >> 8) return false;
    value = wire::squeeze(word);
  } else {
    const auto word = wire::load<uint64_t>(at + 4);
    const uint64_t ninth = static_cast<uint8_t>(at[12]), last = static_cast<uint8_t>(at[size - 1]);
    if ((~word & wire::kHighBits) || last >= 0x80 || (length == 10 && ninth < 0x80)) return false;
    value = wire::squeeze(word) | (ninth & 0x7f) << 56 | (length == 10 ? last << 63 : 0);
  }
  std::memcpy(out, &value, sizeof value);
  return true;
}

}  // namespace feedline::example
