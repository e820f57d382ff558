// Parses Examples, or the feature lists of SequenceExamples, into columns.
#pragma once

#include <memory>
#include <span>

#include "example/keys.h"
#include "example/messages.h"
#include "memory/recycler.h"

namespace feedline::example {

// How many values a rule takes: `width`, any number, or `width` for each step.
enum Layout : unsigned { kFixed = 0, kRagged = 1, kStepped = 2 };

struct Rule {
  std::string key;
  Kind kind;
  Layout layout;
  size_t width;
  std::optional<std::string> fallback;  // The message to read for a missing key. Without one, the key is required.
};

// The first record that does not fit, and the rule that it broke. No rule means that the record is malformed.
struct Mismatch {
  size_t record;
  std::optional<size_t> rule;
};

struct Column {
  void* fixed = nullptr;  // For a fixed rule: the caller's buffer, with `width` values for each record.
  // For any other rule: the values, the offsets of each feature in them, and the offsets of each feature list in those.
  std::unique_ptr<char, recycler::Releaser> values;
  std::vector<int64_t> splits, list_splits;
};

// What a record holds under one key. The last entry counts, and the last that has a kind is kept beside it.
struct Slot {
  Bytes last, last_filled;
};

// A parser does not change once it is built, so threads may share it.
class Parser {
 public:
  Parser(std::vector<Rule> rules, Section section);

  const std::vector<Rule>& rules() const { return rules_; }

  // Each key that a rule names has a slot, and all other keys share one.
  size_t slot_count() const { return keys_.size(); }
  uint32_t slot_for(Bytes key) const { return keys_.find(key, key.data() + key.size()); }

  // Fills a column for each rule, or throws Mismatch. Strings point into the records and the rules.
  void parse(std::span<const Bytes> records, std::span<Column> columns) const;

  // The steps of `parse`, for a caller that allocates each feature's output itself. They throw wire::Malformed.
  void locate(Bytes record, std::vector<Slot>& slots) const;
  Bytes message_of(size_t rule, const std::vector<Slot>& slots) const;
  Feature checked(size_t rule, Bytes message) const;

  void decode_fixed(size_t rule, Bytes message, void* out) const {
    if (rules_[rule].width != 1 || !decode_packed_scalar(message, rules_[rule].kind, out)) {
      checked(rule, message).decode(out);
    }
  }

 private:
  std::vector<Rule> rules_;
  Section section_;
  KeyTable keys_;
  std::vector<uint32_t> slot_of_;
};

inline Bytes Parser::message_of(size_t rule, const std::vector<Slot>& slots) const {
  const Slot& slot = slots[slot_of_[rule]];
  // As in TensorFlow, a repeated key with no kind hides an earlier value from a ragged feature only.
  const Bytes message = section_ == kFeatures && rules_[rule].layout != kRagged ? slot.last_filled : slot.last;
  if (message.data()) [[likely]]
    return message;
  if (!rules_[rule].fallback) throw wire::Malformed();
  return *rules_[rule].fallback;
}

}  // namespace feedline::example
