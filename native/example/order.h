// Reads records whose keys come in the order of an earlier one: no key is looked up, and scalars need no second pass.
#pragma once

#include "example/parser.h"

namespace feedline::example {

class KeyOrder {
 public:
  // After `follow`: the rules that it left to the caller, and what the record holds for them.
  std::vector<size_t> remaining;
  std::vector<Slot> slots;

  // Requires an Example that the parser accepts, and that outlives this.
  KeyOrder(const Parser& parser, Bytes record, std::span<const Column> columns) : slots(parser.slot_count()) {
    std::vector<size_t> uses(slots.size()), place_of(slots.size());
    for_each_entry(record, kFeatures, [&](Entry entry, size_t) {
      const uint32_t slot = parser.slot_for(entry.key);
      uses[slot] += 1;
      place_of[slot] = places_.size();
      places_.push_back({entry.key, 0, slot, kNoKind, nullptr});
      std::copy_n(entry.key.data(), std::min<size_t>(entry.key.size(), 8),
                  reinterpret_cast<char*>(&places_.back().head));
    });
    std::vector<size_t> readers(slots.size());
    for (const Rule& rule : parser.rules()) readers[parser.slot_for(rule.key)] += 1;
    for (size_t i = 0; i < columns.size(); ++i) {
      const Rule& rule = parser.rules()[i];
      const uint32_t slot = parser.slot_for(rule.key);
      if (uses[slot] == 1 && readers[slot] == 1 && rule.layout == kFixed && rule.width == 1 && rule.kind != kBytes) {
        places_[place_of[slot]].kind = rule.kind;
        places_[place_of[slot]].column = static_cast<char*>(columns[i].fixed);
      } else {
        remaining.push_back(i);
      }
    }
  }

  // Returns false for a record that differs, which may have been decoded in part. Throws wire::Malformed.
  [[gnu::flatten]] bool follow(Bytes record, size_t row) {
    if (record.empty()) return false;
    const char* limit = record.data() + record.size();
    const wire::Field features = wire::take_field(record);
    if (!record.empty() || !features.is_message(kFeatures)) return false;
    Bytes rest = features.bytes;
    for (const Place& place : places_) {
      const std::optional<Entry> entry = rest.empty() ? std::nullopt : next_entry(rest);
      if (!entry || !place.has_key(entry->key, limit)) return false;
      if (place.kind == kInt64) {
        if (!decode_packed_scalar(entry->value, kInt64, place.column + row * value_size(kInt64))) return false;
      } else if (place.kind == kFloat) {
        if (!decode_packed_scalar(entry->value, kFloat, place.column + row * value_size(kFloat))) return false;
      } else if (entry->value.empty()) {
        return false;
      } else {
        slots[place.slot] = {entry->value, entry->value};
      }
    }
    return rest.empty();
  }

 private:
  struct Place {
    Bytes key;
    uint64_t head;  // The key's first 8 bytes.
    uint32_t slot;
    Kind kind;  // Of the scalar that goes straight to `column`, or none.
    char* column;

    bool has_key(Bytes other, const char* limit) const {
      if (other.size() != key.size()) return false;
      if (key.size() > 8 || limit - other.data() < 8) return other == key;
      return wire::low_bytes(wire::load<uint64_t>(other.data()), key.size()) == head;
    }
  };

  std::vector<Place> places_;
};

}  // namespace feedline::example
