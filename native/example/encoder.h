// Encodes columns as Examples, or one column as Features.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "example/messages.h"

namespace feedline::example {

struct Source {
  Bytes key;
  Kind kind;
  const void* values;  // `count` of the type that `kind` has: Bytes, float or int64_t.
  size_t count;
  std::vector<int64_t> splits;  // Each row's offsets in the values. With none, the rows are equally long.
};

// Encoded messages, stored one after another in one buffer.
struct Messages {
  std::unique_ptr<char[]> buffer;
  std::vector<Bytes> items;
};

// Both throw std::invalid_argument if a source does not divide into `rows`.
Messages encode_examples(std::span<const Source> sources, size_t rows);
Messages encode_features(const Source& source, size_t rows);

}  // namespace feedline::example
