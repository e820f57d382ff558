#include "scan.h"

#include <algorithm>
#include <bit>
#include <cstring>

namespace feedline::image {
namespace {

using std::int16_t, std::uint64_t, std::uint8_t;

constexpr unsigned kLast = 63;

// These are one object, so that the inner loop needs one register for both.
struct Constants {
  // Where each coefficient lies in its block. They are stored along the diagonals, up and down by turns.
  uint8_t zigzag[64] = {};
  // The value of `raw` bits under a mask lies at mask + raw.
  int16_t values[2 << AcCode::kMaxSize] = {};

  constexpr Constants() {
    int next = 0;
    for (int diagonal = 0; diagonal < 15; ++diagonal) {
      for (int step = 0; step <= diagonal; ++step) {
        const int row = diagonal % 2 ? step : diagonal - step, column = diagonal - row;
        if (row < 8 && column < 8) zigzag[next++] = static_cast<uint8_t>(row * 8 + column);
      }
    }
    for (int mask = 0; mask < 1 << AcCode::kMaxSize; mask = 2 * mask + 1) {
      for (int raw = 0; raw <= mask; ++raw) values[mask + raw] = static_cast<int16_t>(signed_value(raw, mask));
    }
  }
};
constexpr Constants kTables;

// Reads bits, the highest first. It checks no bounds: see Unstuffed::prepare.
class Bits {
 public:
  Bits(const uint8_t* start, int position) : next_(start + position / 8) {
    refill();
    drop(position % 8);
    refill();
  }

  // Returns at least the next 12 bits, as they were before the last refill, so that lookups need not wait for a refill.
  uint64_t peek() const { return ahead_; }
  Word next_word(const Code& code) const { return code.find(ahead_, held_); }

  // Moves on by the low byte of `step`, and returns those bits as the lowest of its result.
  unsigned drop(unsigned step) {
    const auto dropped = static_cast<unsigned>(held_ >> (-step & 63));
    ahead_ = held_ <<= step & 63;
    count_ -= static_cast<uint8_t>(step);
    return dropped;
  }

  // Tops up the buffer to at least 56 bits.
  void refill() {
    uint64_t fresh;
    std::memcpy(&fresh, next_, sizeof fresh);
    if constexpr (std::endian::native == std::endian::little) fresh = __builtin_bswap64(fresh);
    held_ |= fresh >> count_;
    next_ += (count_ ^ 63) / 8;
    count_ |= 56;
  }

  // Moves past a word, and returns its value.
  int take(Word word) {
    const int value = signed_value(drop(word.bits()), (1 << word.size()) - 1);
    refill();
    return value;
  }

  int position(const uint8_t* start) const { return static_cast<int>(next_ - start) * 8 - count_; }

 private:
  const uint8_t* next_;
  uint64_t held_ = 0, ahead_ = 0;
  unsigned count_ = 0;
};

// Reads a block's AC coefficients into `block` if kStore, and otherwise steps over them.
template <bool kStore>
[[gnu::always_inline]] inline bool read_ac(Bits& bits, const AcCode& code, int16_t* block) {
  std::size_t at = 0;  // The last coefficient that has been covered.
  const AcCode::Pair* pair;
  unsigned step;
  // Takes the next entry, unless it reaches beyond the block.
  const auto take_entry = [&]() __attribute__((always_inline)) {
    const std::size_t index = bits.peek() >> (64 - (kStore ? AcCode::kPairBits : AcCode::kStrideBits));
    if constexpr (kStore) pair = &code.pairs[index];
    step = kStore ? code.pair_steps[index] : code.strides[index];
    const std::size_t next = at + (step >> 8);
    if (next > kLast) return false;
    const std::size_t raw = bits.drop(step);
    if constexpr (kStore) {
      const std::size_t mask = pair->last_mask;
      block[kTables.zigzag[at + pair->first_advance]] = pair->first_value;
      block[kTables.zigzag[next]] = kTables.values[mask + (raw & mask)];
    }
    at = next;
    return true;
  };
  // One refill lasts for two entries, and for the index of a third.
  static_assert(3 * std::max(AcCode::kPairBits, AcCode::kStrideBits) + 2 * AcCode::kMaxSize <= 56);

  while (true) {
    while (take_entry() && take_entry()) bits.refill();
    // An entry ends the block only if its other words leave the block unfinished.
    if (step >> 8 >= AcCode::kEndOfBlock && at + (step >> 8) < AcCode::kEndOfBlock + kLast) [[likely]] {
      if constexpr (kStore) block[kTables.zigzag[at + pair->first_advance]] = pair->first_value;
      bits.drop(step);
      bits.refill();
      return true;
    }
    bits.refill();
    // A full block has no word that ends it. Otherwise the next word is long, or its entry reached into the next block.
    if (at == kLast) return true;
    const Word word = bits.next_word(code);
    if (!AcCode::allows(word)) return false;
    const int value = bits.take(word);
    if (word.ends_block()) return true;
    at += word.run() + 1;
    if (at > kLast) return false;
    if constexpr (kStore) block[kTables.zigzag[at]] = static_cast<int16_t>(value);
    if (at == kLast) return true;
  }
}

// Blocks that share a stored code share its tables.
template <class Table>
const Table* tables_for(std::span<const Scan::Block> blocks, int index, StoredCode Scan::Block::* code,
                        std::unique_ptr<Table>* made) {
  int first = 0;
  while ((blocks[first].*code).counts != (blocks[index].*code).counts) ++first;
  if (first == index) made[first] = std::make_unique<Table>(blocks[first].*code);
  return made[first].get();
}

}  // namespace

void Unstuffed::top_up() {
  size_ -= position / 8;
  std::memmove(bytes_, bytes_ + position / 8, size_);
  position %= 8;
  while (size_ < kCapacity && !at_marker_) {
    const std::string_view room = rest_.substr(0, kCapacity - size_), plain = room.substr(0, room.find('\xFF'));
    std::memcpy(bytes_ + size_, plain.data(), plain.size());
    size_ += plain.size();
    rest_.remove_prefix(plain.size());
    if (size_ == kCapacity) break;
    at_marker_ = !rest_.starts_with(std::string_view("\xFF\0", 2));
    if (at_marker_) break;
    bytes_[size_++] = 0xFF;
    rest_.remove_prefix(2);
  }
}

bool Unstuffed::restart(int number) {
  const char marker[] = {'\xFF', static_cast<char>(0xD0 + number)};
  if (size_ * 8 - position >= 8 || !rest_.starts_with(std::string_view(marker, 2))) return false;
  rest_.remove_prefix(2);
  size_ = position = 0;
  at_marker_ = false;
  return true;
}

std::string_view Unstuffed::unread() const {
  const uint8_t *first = bytes_ + (position + 7) / 8, *end = bytes_ + size_;
  const std::size_t stuffed = end - first + std::count(first, end, 0xFF);
  return {rest_.data() - stuffed, rest_.size() + stuffed};
}

Scan::Scan(std::string_view data, std::span<const Block> blocks, int restart_interval,
           [[maybe_unused]] Instructions instructions)
    : input_(data), part_count_(blocks.size()), restart_interval_(restart_interval), until_restart_(restart_interval) {
  for (int i = 0; i < part_count_; ++i) {
    parts_[i] = {tables_for(blocks, i, &Block::dc, dc_codes_), tables_for(blocks, i, &Block::ac, ac_codes_),
                 blocks[i].component, blocks[i].needs_ac};
  }
#ifdef __x86_64__
  bmi2_ = instructions == Instructions::avx2 && __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2");
#endif
}

template <bool kStore>
[[gnu::always_inline]] inline bool Scan::read_unit(Coefficients* const* out) {
  Bits bits(input_.bytes(), input_.position);
  for (int i = 0; i < part_count_; ++i) {
    const Part& part = parts_[i];
    const Word word = bits.next_word(*part.dc);
    if (!word.length) return false;
    last_dc_[part.component] += bits.take(word);
    if constexpr (kStore) (*out[i])[0] = static_cast<int16_t>(last_dc_[part.component]);
    if (!(kStore && part.needs_ac ? read_ac<true>(bits, *part.ac, *out[i]) : read_ac<false>(bits, *part.ac, nullptr))) {
      return false;
    }
  }
  input_.position = bits.position(input_.bytes());
  return !input_.overrun();
}

#ifdef __x86_64__
// The same code, with shifts that take their count from any register.
template <bool kStore>
[[gnu::target("bmi,bmi2")]] bool Scan::read_unit_bmi2(Coefficients* const* out) {
  return read_unit<kStore>(out);
}
#endif

bool Scan::next(Coefficients* const* out) {
  if (restart_interval_ && until_restart_-- == 0) {
    if (!input_.restart(restarts_++ % 8)) return false;
    until_restart_ = restart_interval_ - 1;
    std::fill_n(last_dc_, kMaxComponents, 0);
  }
  input_.prepare();
#ifdef __x86_64__
  if (bmi2_) return out ? read_unit_bmi2<true>(out) : read_unit_bmi2<false>(out);
#endif
  return out ? read_unit<true>(out) : read_unit<false>(out);
}

}  // namespace feedline::image
