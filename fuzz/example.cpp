// Example and SequenceExample parsing. The shortcuts must agree with the plain way of reading the same bytes.
#include "example/parser.h"
#include "harness.h"

using namespace feedline;
using namespace feedline::example;
using Buffer = std::vector<char>;

namespace {

void check_varints(Bytes packed) {
  std::vector<int64_t> values(wire::count_varints(packed));
  assert(wire::decode_varints(packed, values.data(), values.data() + values.size()) == values.data() + values.size());
  for (const int64_t value : values) assert(static_cast<int64_t>(wire::take_varint(packed)) == value);
  assert(packed.empty());
}

void check_feature(Bytes message) {
  for (const Kind kind : {kFloat, kInt64}) {
    uint64_t fast = 0, plain = 0;
    if (!decode_packed_scalar(message, kind, &fast)) continue;
    [&]() noexcept {
      const Feature feature(message);
      assert(feature.kind == kind && feature.count == 1);
      feature.decode(&plain);
    }();
    assert(fast == plain);
  }
  const Feature feature(message);
  Buffer values(feature.count * value_size(feature.kind));
  [&]() noexcept { feature.decode(values.data()); }();
  for_each_message(message, kInt64, [](Bytes list) { for_each_message(list, 1, check_varints); });
}

// Takes keys and kinds from the record itself, so that most rules find something.
Rule rule_for(Entry entry, Section section, FuzzedDataProvider& input) {
  Bytes message = entry.value;
  if (section == kFeatureLists) for_each_message(entry.value, 1, [&](Bytes step) { message = step; });
  check_feature(message);
  const Feature feature(message);
  Rule rule{std::string(entry.key), feature.kind, kRagged, feature.count, std::nullopt};
  if (rule.kind == kNoKind || input.ConsumeBool()) rule.kind = input.PickValueInArray({kBytes, kFloat, kInt64});
  if (input.ConsumeBool()) rule.width = input.ConsumeIntegralInRange(0, 4);
  const Layout layout = input.PickValueInArray({kFixed, kRagged, kStepped});
  if (layout == kFixed ? section == kFeatures : rule.width > 0) rule.layout = layout;
  if (input.ConsumeBool()) rule.fallback = entry.value;
  return rule;
}

// The values of the last record, by rule.
std::vector<std::string> parse_last(const Parser& parser, std::span<const Bytes> records) {
  const auto& rules = parser.rules();
  std::vector<Column> columns(rules.size());
  std::vector<Buffer> rooms(rules.size());
  for (size_t i = 0; i < rules.size(); ++i) {
    rooms[i].resize(records.size() * rules[i].width * value_size(rules[i].kind));
    columns[i].fixed = rooms[i].data();
  }
  parser.parse(records, columns);
  std::vector<std::string> last(rules.size());
  for (size_t i = 0; i < rules.size(); ++i) {
    const Column& column = columns[i];
    const bool fixed = rules[i].layout == kFixed;
    const char* values = fixed ? rooms[i].data() : column.values.get();
    const size_t row = records.size() - 1, size = value_size(rules[i].kind);
    const size_t start =
        fixed ? row * rules[i].width : column.splits[column.list_splits.empty() ? row : column.list_splits[row]];
    const size_t stop = fixed ? start + rules[i].width : column.splits.back();
    for (size_t at = start; at < stop; ++at) {
      const char* value = values + at * size;
      last[i] += rules[i].kind == kBytes ? wire::load<Bytes>(value) : Bytes(value, size);
      last[i] += ',';
    }
  }
  return last;
}

// A record must read the same alone as after others, whose order of keys the parser may have learned.
void check_batch(const Parser& parser, std::span<const Bytes> records) {
  for (size_t count = 1; count <= records.size(); ++count) {
    std::optional<std::vector<std::string>> alone;
    std::optional<size_t> broken;
    try {
      alone = parse_last(parser, records.subspan(count - 1, 1));
    } catch (const Mismatch& mismatch) {
      broken = mismatch.rule;
    }
    try {
      assert(parse_last(parser, records.first(count)) == alone);
    } catch (const Mismatch& mismatch) {
      assert(!alone && mismatch.record == count - 1 && mismatch.rule == broken);
      return;
    }
  }
}

}  // namespace

void fuzz(FuzzedDataProvider& input) {
  const Buffer settings = input.ConsumeBytes<char>(32);
  FuzzedDataProvider choices(reinterpret_cast<const uint8_t*>(settings.data()), settings.size());
  const Section section = choices.PickValueInArray({kFeatures, kFeatureLists});
  // Each record has an allocation of exactly its size, so that reading past it is noticed.
  std::vector<Buffer> buffers(choices.ConsumeIntegralInRange(1, 4));
  std::vector<Bytes> records;
  for (Buffer& buffer : buffers) {
    buffer = input.ConsumeBytes<char>(input.remaining_bytes() / (buffers.size() - records.size()));
    records.emplace_back(buffer.data(), buffer.size());
  }
  // Records that differ from the first in one byte are the likeliest to be taken for its like.
  Buffer twin = buffers[0];
  if (!twin.empty() && choices.ConsumeBool()) {
    twin[choices.ConsumeIntegralInRange<size_t>(0, twin.size() - 1)] ^= choices.ConsumeIntegral<char>();
    records.emplace(records.begin() + 1, twin.data(), twin.size());
  }
  std::vector<Rule> rules;
  try {
    for_each_entry(records[0], section, [&](Entry entry, size_t) {
      if (rules.size() < 16) rules.push_back(rule_for(entry, section, choices));
    });
  } catch (const wire::Malformed&) {
  }
  check_batch(Parser(std::move(rules), section), records);
}
