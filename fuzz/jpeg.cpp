// JPEG regions and the resizer. Our Huffman decoder must give libjpeg's pixels or its error, and vector and portable
// code the same pixels.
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

// Gives the pixels, or throws the error, on which the two decoders agree.
template <class Kernel>
void check_decoders_agree(Picture& picture, Huffman huffman, Kernel kernel) {
  const auto error_of = [&](Huffman by, Picture& into) -> std::string {
    try {
      kernel(by, into.output());
      return "";
    } catch (const JpegError& error) {
      return error.what();
    }
  };
  Picture expected = picture;
  const std::string error = error_of(Huffman::library, expected);
  assert(error_of(huffman, picture) == error);
  if (!error.empty()) throw JpegError(error);
  assert(picture.pixels == expected.pixels);
}

void check_jpeg(std::string_view data, FuzzedDataProvider& choices) {
  const JpegShape shape = jpeg_shape(data);
  if (int64_t{shape.height} * shape.width > kMaxPixels) return;
  const int channels = choices.PickValueInArray({3, 1, 4}), reduction = choices.PickValueInArray({1, 2, 4, 8});
  const Filter filter{choices.PickValueInArray({Method::bilinear, Method::bicubic, Method::nearest}),
                      choices.ConsumeBool()};
  const Box box = box_within(shape.height, shape.width, choices);
  Picture resized{choices.ConsumeIntegralInRange(1, 48), choices.ConsumeIntegralInRange(1, 48), channels};
  const Huffman huffman = choices.PickValueInArray({Huffman::own, Huffman::portable});
  const bool mirror = choices.ConsumeBool();
  check_decoders_agree(resized, huffman, [&](Huffman by, Output out) {
    resize_jpeg(data, {box, reduction, filter, best_instructions(), mirror}, out, by);
  });

  Picture crop{box.height, box.width, channels};
  check_decoders_agree(crop, huffman, [&](Huffman by, Output out) { decode_jpeg(data, box.y, box.x, out, by); });
  const Box inner = box_within(crop.height * reduction, crop.width * reduction, choices);
  check_instructions_agree(resized, [&](Instructions instructions, Output out) {
    resize(crop.input(), {inner, reduction, filter, instructions, mirror}, out);
  });
  check_instructions_agree(crop,
                           [&](Instructions instructions, Output out) { copy(crop.input(), out, true, instructions); });
}

}  // namespace

void fuzz(FuzzedDataProvider& input) {
  assert(has_own_huffman());
  const auto settings = input.ConsumeBytes<uint8_t>(32);
  FuzzedDataProvider choices(settings.data(), settings.size());
  const auto data = input.ConsumeRemainingBytes<char>();
  try {
    check_jpeg({data.data(), data.size()}, choices);
  } catch (const JpegError&) {
  }
}
