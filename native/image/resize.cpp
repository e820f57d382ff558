#include "resize.h"

#include <algorithm>

#include "convolve.h"

namespace feedline::image {

// Rows are resized horizontally first, so that each source row is needed only once. The resized row y is then kept in a
// ring buffer, in slot y modulo the ring's size.
void resize_rows(const std::function<const std::uint8_t*(int)>& row, const Resize& job, Output out) {
  const Box box = job.box, window = job.window();
  const double reduction = job.reduction;
  RowFilter across({window.width, box.x / reduction - window.x, box.width / reduction}, out.width, out.channels,
                   job.filter, job.mirror, job.instructions);
  const Taps down({window.height, box.y / reduction - window.y, box.height / reduction}, out.height, job.filter);

  const std::size_t pitch = out.row_bytes() + kSlack;
  std::vector<std::uint8_t> ring(pitch * down.count);
  const auto slot = [&](int y) { return &ring[y % down.count * pitch]; };
  std::vector<const std::uint8_t*> rows(down.count);
  int next = 0;
  for (int y = 0; y < out.height; ++y) {
    const int first = down.first[y], end = std::min(first + down.count, window.height);
    for (next = std::max(next, first); next < end; ++next) across.apply(row(next), slot(next));
    for (int k = 0; k < down.count; ++k) rows[k] = slot(first + k);
    blend_rows(rows.data(), down.weights(y), down.count, out.row(y), out.row_bytes(), job.instructions);
  }
}

void resize(Input source, const Resize& job, Output out) {
  const Box window = job.window();
  window.require_within(source.height, source.width);
  if (source.channels != out.channels) throw std::invalid_argument("the source and the output differ in channels");
  resize_rows([&](int y) { return source.row(window.y + y) + window.x * source.channels; }, job, out);
}

}  // namespace feedline::image
