// Lookup tables for the Huffman codes of a sequential JPEG (ITU-T T.81, annexes C and F).
#pragma once

#include <cstdint>

namespace feedline::image {

// A code as a file stores it: how many words have each length from 1 to 16, and their symbols, shortest first.
// It must be a prefix code of at most 256 words, with symbols under 16 if for DC. libjpeg checks that as a scan starts.
struct StoredCode {
  const std::uint8_t *counts, *symbols;
};

// A Huffman code word, which is followed by a value of `size` bits. In an AC code, `run` zeros come before that value.
struct Word {
  std::uint8_t length, symbol;

  int size() const { return symbol & 15; }
  int run() const { return symbol >> 4; }
  int bits() const { return length + size(); }
  bool ends_block() const { return symbol == 0; }
};

// Decodes the signed value in the bits of `raw` under `mask`. The lower half of the range stands for negative values.
constexpr int signed_value(unsigned raw, unsigned mask) {
  const int positive = raw & mask, negative = positive - mask;
  return positive + negative > 0 ? positive : negative;
}

// A Huffman table that decodes one code word at a time.
class Code {
 public:
  explicit Code(StoredCode stored);

  // The word at the top of `bits`, of length 0 if there is none. `early` starts with the same 9 bits, and is ready
  // sooner.
  Word find(std::uint64_t early, std::uint64_t bits) const {
    const Word word = short_[early >> (64 - kShort)];
    if (word.length) [[likely]] {
      return word;
    }
    const unsigned top = bits >> 48;
    int length = kShort + 1;
    for (int i = kShort + 1; i <= 16; ++i) length += top >= limits_[i];
    return length > 16 ? Word{} : words_[(top >> (16 - length)) + offsets_[length]];
  }

 protected:
  // Fills the entries of a table of `width` bits. `write(word, entries, count)` fills those that start with `word`.
  template <class Entry, class Write>
  void fill(Entry* table, int width, Entry too_long, Write write) const;

 private:
  static constexpr int kShort = 9;

  Word short_[1 << kShort], words_[256];
  int count_ = 0;
  // Both are indexed by word length. `limits_` has the lowest 16-bit value that starts with a longer word, and
  // `offsets_` has what to add to a word to get its index in `words_`.
  unsigned limits_[17];
  int offsets_[17];
};

// Each lookup must wait for the one before it, so these tables take as many words at once as their index holds.
class AcCode : public Code {
 public:
  // A step describes one or more words. Its low byte is the number of bits that they and their values take. Its high
  // byte is their advance: how many coefficients they cover, plus kEndOfBlock if the last word ends the block.
  using Step = std::uint16_t;
  static constexpr int kEndOfBlock = 128;
  static constexpr int kNoWord = 127;  // The advance of an entry whose first word is left to `find`.
  static constexpr int kMaxSize = 10;  // The bits of the largest value that 8-bit samples can give.
  static constexpr int kPairBits = 10, kStrideBits = 12;

  // One or two words. The last one's value may lie beyond the index, so it is given as a mask of the last bits.
  struct Pair {
    Step step;
    std::uint16_t first_advance;
    std::int16_t first_value;
    std::uint16_t last_mask;
  };

  explicit AcCode(StoredCode stored);

  // Whether the word is valid. The only valid words without a value are the end of a block and a run of 16 zeros.
  static bool allows(Word word) {
    return word.size() ? word.size() <= kMaxSize : word.length && (word.run() == 0 || word.run() == 15);
  }

  Pair pairs[1 << kPairBits];
  // A copy of each pair's step. The next lookup depends only on the step, and this small table stays in the L1 cache.
  Step pair_steps[1 << kPairBits];
  // Steps that cover any number of words, for skipping a block without storing its values.
  Step strides[1 << kStrideBits];

 private:
  void fill_pairs();
  void fill_strides();
};

}  // namespace feedline::image
