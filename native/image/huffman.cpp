#include "huffman.h"

#include <algorithm>

namespace feedline::image {
namespace {

using std::uint16_t, std::uint8_t;

AcCode::Step step(Word word) { return word.bits() | (word.ends_block() ? AcCode::kEndOfBlock : word.run() + 1) << 8; }

// Whether another word may follow in an index of `width` bits. Runs of 16 zeros are rare, and could overflow an
// advance.
bool leaves_room(Word word, int width) { return word.size() && word.size() <= AcCode::kMaxSize && word.bits() < width; }

}  // namespace

// Code words are sorted by length, so each fills the next entries of the table. The entries that remain belong to words
// longer than `width`, and get `too_long`.
template <class Entry, class Write>
void Code::fill(Entry* table, int width, Entry too_long, Write write) const {
  Entry* next = table;
  for (int i = 0; i < count_ && words_[i].length <= width; ++i) {
    const int count = 1 << (width - words_[i].length);
    write(words_[i], next, count);
    next += count;
  }
  std::fill(next, table + (1 << width), too_long);
}

Code::Code(StoredCode stored) {
  int word = 0;
  for (uint8_t length = 1; length <= 16; ++length, word *= 2) {
    offsets_[length] = count_ - word;
    for (int i = 0; i < stored.counts[length - 1]; ++i, ++word, ++count_) {
      words_[count_] = {length, stored.symbols[count_]};
    }
    limits_[length] = word << (16 - length);
  }
  fill(short_, kShort, Word{}, [](Word word, Word* entries, int count) { std::fill_n(entries, count, word); });
}

AcCode::AcCode(StoredCode stored) : Code(stored) {
  fill_pairs();
  std::ranges::transform(pairs, pair_steps, &Pair::step);
  fill_strides();
}

void AcCode::fill_pairs() {
  static constexpr Pair kNone{kNoWord << 8, 0, 0, 0};
  const auto mask = [](Word word) { return static_cast<uint16_t>((1 << word.size()) - 1); };
  fill(pairs, kPairBits, kNone, [&](Word first, Pair* entries, int count) {
    // The decoder stores the first value and then the last, so an entry of a single word can treat it as both.
    const Pair alone =
        allows(first) ? Pair{step(first), static_cast<uint16_t>(first.run() + 1), 0, mask(first)} : kNone;
    if (!leaves_room(first, kPairBits)) return void(std::fill_n(entries, count, alone));
    const int rest = kPairBits - first.bits(), each = 1 << rest;
    fill(entries, rest, alone, [&](Word last, Pair* from, int times) {
      const Pair both{static_cast<Step>(alone.step + step(last)), alone.first_advance, 0, mask(last)};
      std::fill_n(from, times, allows(last) ? both : alone);
    });
    for (int raw = alone.last_mask; raw >= 0; --raw) {
      const auto value = static_cast<std::int16_t>(signed_value(raw, alone.last_mask));
      for (int i = 0; i < each; ++i) (entries[raw * each + i] = entries[i]).first_value = value;
    }
  });
}

// An entry is its first word plus an entry of the table for the bits that remain, so narrow tables are made first.
void AcCode::fill_strides() {
  // A word and its value take two bits or more, and cover 16 coefficients or fewer.
  static_assert((kStrideBits + 1) / 2 * 16 < kNoWord);
  uint16_t narrow[1 << (kStrideBits - 1)];  // The table of w bits starts at 1 << w.
  const auto fill_width = [&](uint16_t* table, int width, uint16_t none) {
    fill(table, width, none, [&](Word word, uint16_t* entries, int count) {
      const uint16_t alone = allows(word) ? step(word) : none;
      if (!leaves_room(word, width)) return void(std::fill_n(entries, count, alone));
      const int each = 1 << (width - word.bits());
      for (int at = 0; at < count; at += each) {
        for (int i = 0; i < each; ++i) entries[at + i] = alone + narrow[each + i];
      }
    });
  };
  for (int width = 1; width <= kStrideBits - 2; ++width) fill_width(narrow + (1 << width), width, 0);
  fill_width(strides, kStrideBits, kNoWord << 8);
}

}  // namespace feedline::image
