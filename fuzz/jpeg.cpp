// The JPEG wrapper and the resizer. Vector and portable code must give the same pixels.
#include "image/jpeg.h"

#include "harness.h"
#include "image/copy.h"

using namespace feedline::image;

namespace {

constexpr int kMaxPixels = 1 << 16;

// Its allocation has exactly its size, so that a step outside is noticed.
struct Picture {
  int height, width, channels;
  std::vector<uint8_t> pixels = std::vector<uint8_t>(height * width * channels);

  Input input() const { return {pixels.data(), height, width, channels, width * channels}; }
  Output output() { return {pixels.data(), height, width, channels, width * channels}; }
};

Box box_within(int height, int width, FuzzedDataProvider& input) {
  const int y = input.ConsumeIntegralInRange(0, height - 1), x = input.ConsumeIntegralInRange(0, width - 1);
  return {y, x, height - y - input.ConsumeIntegralInRange(0, height - y - 1),
          width - x - input.ConsumeIntegralInRange(0, width - x - 1)};
}

template <class Kernel>
void check_instructions_agree(Picture fast, Kernel kernel) {
  Picture portable = fast;
  kernel(best_instructions(), fast.output());
  kernel(Instructions::portable, portable.output());
  assert(fast.pixels == portable.pixels);
}

void check_jpeg(std::string_view data, FuzzedDataProvider& choices) {
  const JpegShape shape = jpeg_shape(data);
  if (int64_t{shape.height} * shape.width > kMaxPixels) return;
  const int channels = choices.PickValueInArray({3, 1, 4}), reduction = choices.PickValueInArray({1, 2, 4, 8});
  const Filter filter{choices.PickValueInArray({Method::bilinear, Method::bicubic, Method::nearest}),
                      choices.ConsumeBool()};
  const Box box = box_within(shape.height, shape.width, choices);
  Picture resized{choices.ConsumeIntegralInRange(1, 48), choices.ConsumeIntegralInRange(1, 48), channels};
  resize_jpeg(data, {box, reduction, filter, best_instructions()}, resized.output());

  Picture crop{box.height, box.width, channels};
  decode_jpeg(data, box.y, box.x, crop.output());
  const Box inner = box_within(crop.height * reduction, crop.width * reduction, choices);
  check_instructions_agree(resized, [&](Instructions instructions, Output out) {
    resize(crop.input(), {inner, reduction, filter, instructions}, out);
  });
  check_instructions_agree(crop,
                           [&](Instructions instructions, Output out) { copy(crop.input(), out, true, instructions); });
}

}  // namespace

void fuzz(FuzzedDataProvider& input) {
  const auto settings = input.ConsumeBytes<uint8_t>(32);
  FuzzedDataProvider choices(settings.data(), settings.size());
  const auto data = input.ConsumeRemainingBytes<char>();
  try {
    check_jpeg({data.data(), data.size()}, choices);
  } catch (const JpegError&) {
  }
}
