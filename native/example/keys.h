// Finds a record's keys among those of a spec, at the same cost in whatever order they come.
#pragma once

#include <string>
#include <vector>

#include "example/wire.h"

namespace feedline::example {

class KeyTable {
 public:
  static constexpr uint32_t kUnknown = 0;

  // Mostly empty buckets make the first probe nearly always the last.
  explicit KeyTable(size_t capacity)
      : keys_(1), buckets_(std::bit_ceil(16 * capacity + 1), kUnknown), last_bucket_(buckets_.size() - 1) {}

  // The number of keys plus one, since keys are numbered from 1 and `kUnknown` is 0.
  size_t size() const { return keys_.size(); }

  uint32_t add(wire::Bytes key) {
    const Words words(key, key.data() + key.size());
    uint32_t& number = buckets_[bucket_of(key, words)];
    if (number == kUnknown) {
      number = static_cast<uint32_t>(keys_.size());
      keys_.push_back({words.head, words.tail, std::string(key)});
    }
    return number;
  }

  // Returns the key's number, or `kUnknown`. It may read past the end of the key, up to `limit`.
  uint32_t find(wire::Bytes key, const char* limit) const { return buckets_[bucket_of(key, Words(key, limit))]; }

 private:
  // A key's first and last 8 bytes. With its length, they identify a key of up to 16 bytes.
  struct Words {
    uint64_t head = 0, tail = 0;

    Words(wire::Bytes key, const char* limit) {
      const size_t width = std::min<size_t>(key.size(), 8);
      if (limit - key.data() >= 8) [[likely]] {
        head = wire::low_bytes(wire::load<uint64_t>(key.data()), width);
        tail = wire::low_bytes(wire::load<uint64_t>(key.data() + key.size() - width), width);
      } else {
        for (size_t i = 0; i < width; ++i) head |= uint64_t{static_cast<uint8_t>(key[i])} << (8 * i);
        tail = head;
      }
    }
  };

  struct Key {
    uint64_t head, tail;
    std::string text;
  };

  static uint64_t mix(uint64_t hash, uint64_t word) {
    const auto product = static_cast<unsigned __int128>(hash ^ 0x9e3779b97f4a7c15) * (word ^ 0xd6e8feb86659fd93);
    return static_cast<uint64_t>(product) ^ static_cast<uint64_t>(product >> 64);
  }

  size_t bucket_of(wire::Bytes key, Words words) const {
    uint64_t hash = words.head + key.size();
    if (key.size() > 16) [[unlikely]] {
      for (size_t i = 8; i + 8 < key.size(); i += 8) hash = mix(hash, wire::load<uint64_t>(key.data() + i));
    }
    for (size_t bucket = mix(hash, words.tail);; ++bucket) {
      bucket &= last_bucket_;
      if (buckets_[bucket] == kUnknown) return bucket;
      const Key& known = keys_[buckets_[bucket]];
      const bool alike = known.head == words.head && known.tail == words.tail && known.text.size() == key.size();
      if (alike && (key.size() <= 16 || known.text == key)) return bucket;
    }
  }

  std::vector<Key> keys_;
  std::vector<uint32_t> buckets_;
  size_t last_bucket_;
};

}  // namespace feedline::example
