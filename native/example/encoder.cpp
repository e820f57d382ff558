#include "example/encoder.h"

#include <string>

namespace feedline::example {
namespace {

using wire::delimited_size;
using wire::put_header;

constexpr size_t kLongestHeader = 1 + wire::kLongestVarint;
constexpr size_t kBlock = 16;  // Keys are copied in whole blocks, and what follows overwrites the excess.

// Writes the rows of one source. Each is measured first, since a message's length comes before it.
class RowWriter {
 public:
  RowWriter(const Source& source, size_t rows)
      : kind_(source.kind),
        values_(source.values),
        splits_(source.splits.empty() ? nullptr : source.splits.data()),
        width_(rows ? source.count / rows : 0) {
    const auto& splits = source.splits;
    const bool divides = splits.empty() ? width_ * rows == source.count
                                        : splits.size() == rows + 1 && splits.front() == 0 &&
                                              static_cast<size_t>(splits.back()) == source.count &&
                                              std::is_sorted(splits.begin(), splits.end());
    if (!divides) throw std::invalid_argument("the values of " + std::string(source.key) + " do not divide into rows");

    key_.resize(delimited_size(source.key.size()) + kBlock);
    key_size_ = key_.size() - kBlock;
    std::copy(source.key.begin(), source.key.end(), put_header(key_.data(), 1, source.key.size()));

    room_ = rows * (4 * kLongestHeader + key_.size()) + source.count * (kind_ == kFloat ? 4 : kLongestHeader);
    for (size_t i = 0; kind_ == kBytes && i < source.count; ++i) room_ += static_cast<const Bytes*>(values_)[i].size();
  }

  // An upper bound on the encoded size of all the rows, whatever their values.
  size_t room() const { return room_; }

  // Moves to a row, and returns the size of its map entry.
  size_t measure(size_t row) {
    start_ = splits_ ? splits_[row] : row * width_;
    count_ = splits_ ? splits_[row + 1] - start_ : width_;
    size_t payload = kind_ == kFloat ? 4 * count_ : 0;
    if (kind_ == kInt64) {
      if (count_ == 1) {
        payload = wire::varint_size(current<int64_t>()[0]);
      } else {
        for (const int64_t value : current<int64_t>()) payload += wire::varint_size(value);
      }
    } else if (kind_ == kBytes) {
      for (const Bytes value : current<Bytes>()) payload += delimited_size(value.size());
    }
    payload_ = payload;
    list_ = kind_ == kBytes || !count_ ? payload : delimited_size(payload);
    feature_ = kind_ == kNoKind ? 0 : delimited_size(list_);
    entry_ = key_size_ + delimited_size(feature_);
    return delimited_size(entry_);
  }

  char* put_entry(char* out) const {
    out = put_header(out, 1, entry_);
    if (key_size_ <= kBlock) {
      std::memcpy(out, key_.data(), kBlock);
    } else {
      std::memcpy(out, key_.data(), key_size_);
    }
    return put_feature(put_header(out + key_size_, 2, feature_));
  }

  char* put_feature(char* out) const {
    if (kind_ == kNoKind) return out;
    out = put_header(out, kind_, list_);
    if (kind_ == kBytes) {
      for (const Bytes value : current<Bytes>()) {
        out = std::copy(value.begin(), value.end(), put_header(out, 1, value.size()));
      }
      return out;
    }
    if (!count_) return out;
    out = put_header(out, 1, payload_);
    if (kind_ == kInt64) {
      for (const int64_t value : current<int64_t>()) out = wire::put_varint_with_slack(out, value);
      return out;
    }
    if (count_ == 1) {
      std::memcpy(out, current<float>().data(), 4);
    } else {
      std::memcpy(out, current<float>().data(), payload_);
    }
    return out + payload_;
  }

 private:
  template <typename T>
  std::span<const T> current() const {
    return {static_cast<const T*>(values_) + start_, count_};
  }

  Kind kind_;
  const void* values_;
  const int64_t* splits_;
  size_t width_;
  std::string key_;  // The key's field, and a block of padding.
  size_t key_size_, room_;
  size_t start_ = 0, count_ = 0;
  size_t payload_ = 0, list_ = 0, feature_ = 0, entry_ = 0;  // The sizes of the nested messages, from the inside out.
};

template <typename Put>
Messages put_rows(size_t rows, size_t room, Put put) {
  Messages messages{std::unique_ptr<char[]>(new char[room]), {}};
  messages.items.reserve(rows);
  char* out = messages.buffer.get();
  for (size_t row = 0; row < rows; ++row) {
    char* end = put(row, out);
    messages.items.emplace_back(out, end - out);
    out = end;
  }
  return messages;
}

}  // namespace

Messages encode_examples(std::span<const Source> sources, size_t rows) {
  std::vector<RowWriter> writers;
  writers.reserve(sources.size());
  size_t room = rows * kLongestHeader;
  for (const Source& source : sources) room += writers.emplace_back(source, rows).room();
  return put_rows(rows, room, [&](size_t row, char* out) {
    size_t size = 0;
    for (RowWriter& writer : writers) size += writer.measure(row);
    out = put_header(out, kFeatures, size);
    for (const RowWriter& writer : writers) out = writer.put_entry(out);
    return out;
  });
}

Messages encode_features(const Source& source, size_t rows) {
  RowWriter writer(source, rows);
  return put_rows(rows, writer.room(), [&](size_t row, char* out) {
    writer.measure(row);
    return writer.put_feature(out);
  });
}

}  // namespace feedline::example
