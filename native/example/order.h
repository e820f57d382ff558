// Reads records whose keys come in the order of an earlier one: no key is looked up, and scalars need no second pass.
#pragma once

#include "example/parser.h"
#include "example/pattern.h"

namespace feedline::example {

class KeyOrder {
 public:
  // After `follow`, these are the rules that the caller must still decode, and the record's entries for them.
  std::vector<size_t> remaining;
  std::vector<Slot> slots;

  // Requires an Example that the parser accepts, and that outlives this.
  KeyOrder(const Parser& parser, Bytes record, std::span<const Column> columns) : slots(parser.slot_count()) {
    std::vector<size_t> uses(slots.size()), place_of(slots.size());
    for_each_entry(record, kFeatures, [&](Entry entry, size_t) {
      const uint32_t slot = parser.slot_for(entry.key);
      uses[slot] += 1;
      place_of[slot] = places_.size();
      places_.push_back({entry.key, slot, kNoKind, nullptr, {}});
    });
    std::vector<size_t> readers(slots.size());
    for (const Rule& rule : parser.rules()) readers[parser.slot_for(rule.key)] += 1;
    for (size_t i = 0; i < columns.size(); ++i) {
      const Rule& rule = parser.rules()[i];
      const uint32_t slot = parser.slot_for(rule.key);
      if (uses[slot] == 1 && readers[slot] == 1 && rule.layout == kFixed && rule.width == 1 && rule.kind != kBytes) {
        Place& place = places_[place_of[slot]];
        place.kind = rule.kind;
        place.column = static_cast<char*>(columns[i].fixed);
        place.pattern = ScalarPattern(place.key, rule.kind);
      } else {
        remaining.push_back(i);
      }
    }
  }

  // Decodes a record's scalars into `row`. Returns false if the record does not match the learned order, in which case
  // it may have been decoded in part. Throws wire::Malformed.
  [[gnu::flatten]] bool follow(Bytes record, size_t row) {
    if (record.empty()) return false;
    const wire::Field features = wire::take_field(record);
    if (!record.empty() || !features.is_message(kFeatures)) return false;
    Bytes rest = features.bytes;
    for (const Place& place : places_) {
      if (place.kind == kInt64) {
        if (place.pattern.take_int64(rest, place.column + row * value_size(kInt64))) [[likely]]
          continue;
      } else if (place.kind == kFloat) {
        if (place.pattern.take_float(rest, place.column + row * value_size(kFloat))) [[likely]]
          continue;
      }
      const std::optional<Entry> entry = rest.empty() ? std::nullopt : next_entry(rest);
      if (!entry || entry->key != place.key) return false;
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
    uint32_t slot;
    Kind kind;  // The kind of the scalar that is written straight to `column`, or kNoKind.
    char* column;
    ScalarPattern pattern;
  };

  std::vector<Place> places_;
};

}  // namespace feedline::example
