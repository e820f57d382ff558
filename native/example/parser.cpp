#include "example/parser.h"

#include <numeric>

#include "example/order.h"
#include "memory/prefetch.h"

namespace feedline::example {
namespace {

// Learning a key order costs as much as parsing a few records, so it is done at most once in this many records.
constexpr size_t kRowsPerOrder = 256;

void decode_all(const std::vector<Feature>& features, Kind kind, Column& column) {
  column.splits.assign(1, 0);
  for (const Feature& feature : features) column.splits.push_back(column.splits.back() + feature.count);
  column.values.reset(static_cast<char*>(recycler::allocate(column.splits.back() * value_size(kind))));
  if (!column.values) throw std::bad_alloc();
  for (size_t i = 0; i < features.size(); ++i) {
    features[i].decode(column.values.get() + column.splits[i] * value_size(kind));
  }
}

}  // namespace

Parser::Parser(std::vector<Rule> rules, Section section)
    : rules_(std::move(rules)), section_(section), keys_(rules_.size()) {
  for (const Rule& rule : rules_) {
    if (rule.kind == kNoKind || rule.kind > kInt64 || rule.layout > kStepped ||
        (rule.layout == kStepped && !rule.width) || (rule.layout == kFixed && section != kFeatures)) {
      throw std::invalid_argument("the rule for " + rule.key + " cannot be followed");
    }
    slot_of_.push_back(keys_.add(rule.key));
  }
}

[[gnu::flatten]] void Parser::locate(Bytes record, std::vector<Slot>& slots) const {
  slots.resize(keys_.size());
  std::memset(static_cast<void*>(slots.data()), 0, slots.size() * sizeof(Slot));
  const char* limit = record.data() + record.size();
  for_each_entry(record, section_, [&, first = slots.data()](Entry entry, size_t) {
    Slot& slot = first[keys_.find(entry.key, limit)];
    slot.last = entry.value;
    if (!entry.value.empty()) slot.last_filled = entry.value;
  });
}

Feature Parser::checked(size_t index, Bytes message) const {
  const Rule& rule = rules_[index];
  const Feature feature(message);
  const bool exact = rule.layout == kFixed || section_ == kFeatureLists;
  const bool fits = rule.layout == kRagged || (exact ? feature.count == rule.width : feature.count % rule.width == 0);
  if (!fits || (feature.kind != rule.kind && feature.kind != kNoKind)) throw wire::Malformed();
  return feature;
}

void Parser::parse(std::span<const Bytes> records, std::span<Column> columns) const {
  // Features whose lengths vary are checked in record order, and decoded once their total is known.
  std::vector<std::vector<Feature>> deferred(rules_.size());
  std::vector<Slot> slots;
  std::vector<size_t> every_rule(rules_.size());
  std::iota(every_rule.begin(), every_rule.end(), 0);
  std::optional<KeyOrder> order;
  size_t learn_at = 0;
  if (section_ == kFeatureLists) {
    for (Column& column : columns) column.list_splits.assign(1, 0);
  }
  for (size_t row = 0; row < records.size(); ++row) {
    if (row + 2 < records.size()) prefetch(records[row + 2].data(), records[row + 2].size());
    bool followed;
    try {
      followed = order && order->follow(records[row], row);
      if (!followed) locate(records[row], slots);
    } catch (const wire::Malformed&) {
      throw Mismatch{row, std::nullopt};
    }
    for (const size_t i : followed ? order->remaining : every_rule) {
      try {
        const Rule& rule = rules_[i];
        const Bytes message = message_of(i, followed ? order->slots : slots);
        if (rule.layout == kFixed) {
          decode_fixed(i, message, static_cast<char*>(columns[i].fixed) + row * rule.width * value_size(rule.kind));
        } else if (section_ == kFeatures) {
          deferred[i].push_back(checked(i, message));
        } else {
          for_each_message(message, 1, [&](Bytes step) { deferred[i].push_back(checked(i, step)); });
          columns[i].list_splits.push_back(deferred[i].size());
        }
      } catch (const wire::Malformed&) {
        throw Mismatch{row, i};
      }
    }
    if (!followed && section_ == kFeatures && row >= learn_at && row + 1 < records.size()) {
      order.emplace(*this, records[row], columns);
      learn_at = row + kRowsPerOrder;
    }
  }
  for (size_t i = 0; i < rules_.size(); ++i) {
    if (rules_[i].layout != kFixed) decode_all(deferred[i], rules_[i].kind, columns[i]);
  }
}

}  // namespace feedline::example
