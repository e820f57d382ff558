#include "jpeg.h"

#include <algorithm>
#include <cstring>
#include <optional>

#include "jpeg_takeover.h"

namespace feedline::image {
namespace {

// Rows are misaligned by this many bytes. libjpeg-turbo writes an aligned row with stores that bypass the cache, which
// makes it slow to read back.
constexpr int kSkew = 4;
// Below this many coded bytes, making the tables takes longer than they save.
constexpr double kWorthTables = 4096;

void read_header(Library& library, std::string_view data) {
  library.call([&] {
    jpeg_mem_src(&library.info, reinterpret_cast<const unsigned char*>(data.data()), data.size());
    jpeg_read_header(&library.info, TRUE);
  });
}

J_COLOR_SPACE colour_space(int channels) {
  if (channels == 1) return JCS_GRAYSCALE;
  if (channels == 3) return JCS_RGB;
  if (channels == 4) return JCS_EXT_RGBA;
  throw std::invalid_argument("a JPEG decodes to 1, 3 or 4 channels");
}

// The rows of one window, from the top down. Rows above it and columns beside it are only entropy-decoded, and rows
// below it are not read.
class Region {
 public:
  Region(std::string_view data, Box window, int reduction, int channels, Huffman huffman, bool& taken_over)
      : top_(window.y) {
    if (reduction != 1 && reduction != 2 && reduction != 4 && reduction != 8) {
      throw std::invalid_argument("a JPEG is reduced by 1, 2, 4 or 8");
    }
    read_header(library_, data);
    // Decoding a window may stop before it reaches a truncation, so look for the end marker first. It cannot occur
    // inside a scan, and usually comes last.
    if (data.substr(data.size() - info_.src->bytes_in_buffer).rfind("\xFF\xD9") == std::string_view::npos) {
      throw JpegError("it is cut short");
    }
    info_.out_color_space = colour_space(channels);
    info_.scale_denom = reduction;
    info_.dct_method = JDCT_ISLOW;     // Pillow's choice, and with AVX2 no slower than the inexact one.
    info_.do_block_smoothing = FALSE;  // It would make a pixel depend on where the window ends.
    library_.call([&] { jpeg_start_decompress(&info_); });
    window.require_within(info_.output_height, info_.output_width);

    // Chroma is interpolated from its neighbours, so a margin makes the window's edge what it is in the whole image.
    const int margin = info_.max_h_samp_factor > 1 ? info_.max_h_samp_factor : 0;
    JDIMENSION left = std::max(0, window.x - margin);
    JDIMENSION width = std::min<int>(info_.output_width, window.x + window.width + 2 * margin) - left;
    library_.call([&] {
      jpeg_crop_scanline(&info_, &left, &width);  // Moves `left` back to the start of a block.
      line_ =
          info_.mem->alloc_sarray(reinterpret_cast<j_common_ptr>(&info_), JPOOL_PERMANENT, width * channels + kSkew, 1);
      line_[0] += kSkew;
    });
    const double bytes = 1.0 * info_.src->bytes_in_buffer * (window.y + window.height) / info_.output_height;
    if (huffman != Huffman::library && (huffman != Huffman::fastest || bytes >= kWorthTables) &&
        Takeover::suits(info_)) {
      takeover_.emplace(library_, left, width,
                        huffman == Huffman::portable ? Instructions::portable : best_instructions());
      taken_over = true;
    }
    if (top_ > 0) library_.call([&] { jpeg_skip_scanlines(&info_, top_); });
    offset_ = (window.x - left) * channels;
  }

  const std::uint8_t* row(int y) {
    library_.call([&] {
      while (static_cast<int>(info_.output_scanline) <= top_ + y) jpeg_read_scanlines(&info_, line_, 1);
      // Data left over after the last row is often the only sign of damage above it.
      if (info_.output_scanline == info_.output_height) jpeg_finish_decompress(&info_);
    });
    return line_[0] + offset_;
  }

 private:
  Library library_;
  std::optional<Takeover> takeover_;
  jpeg_decompress_struct& info_ = library_.info;
  JSAMPARRAY line_ = nullptr;
  int top_, offset_ = 0;
};

// Calls `use` with the region, and returns whether our Huffman decoder was used. If decoding fails with our decoder,
// the file is decoded again with libjpeg's, whose pixels or error are then the result.
template <class Use>
bool with_region(std::string_view data, Box window, int reduction, int channels, Huffman huffman, Use use) {
  bool taken_over = false;
  try {
    Region region(data, window, reduction, channels, huffman, taken_over);
    use(region);
    return taken_over;
  } catch (const JpegError&) {
    if (!taken_over) throw;
  }
  return with_region(data, window, reduction, channels, Huffman::library, use);
}

bool copy_region(std::string_view data, int y, int x, Output out, Huffman huffman) {
  return with_region(data, {y, x, out.height, out.width}, 1, out.channels, huffman, [&](Region& region) {
    for (int i = 0; i < out.height; ++i) std::memcpy(out.row(i), region.row(i), out.row_bytes());
  });
}

// Whether both Huffman decoders agree on a sample. The library that is loaded may differ from the one built against.
bool sample_agrees() {
  constexpr int kSide = 8, kCorner = 36;
  std::uint8_t own[kSide * kSide * 3], theirs[sizeof own];
  const std::string sample = Takeover::sample();
  try {
    copy_region(sample, kCorner, kCorner, {theirs, kSide, kSide, 3, kSide * 3}, Huffman::library);
    return copy_region(sample, kCorner, kCorner, {own, kSide, kSide, 3, kSide * 3}, Huffman::own) &&
           std::ranges::equal(own, theirs);
  } catch (const JpegError&) {
    return false;
  }
}

// This is computed as the module loads. Computing it lazily would need a lock, which a fork could leave held.
const bool kVerified = Takeover::kKnownVersion && sample_agrees();

}  // namespace

bool has_own_huffman() { return kVerified; }

JpegShape jpeg_shape(std::string_view data) {
  Library library;
  read_header(library, data);
  const auto& info = library.info;
  return {static_cast<int>(info.image_height), static_cast<int>(info.image_width), info.num_components};
}

bool decode_jpeg(std::string_view data, int y, int x, Output out, Huffman huffman) {
  return copy_region(data, y, x, out, kVerified ? huffman : Huffman::library);
}

bool resize_jpeg(std::string_view data, const Resize& job, Output out, Huffman huffman) {
  return with_region(data, job.window(), job.reduction, out.channels, kVerified ? huffman : Huffman::library,
                     [&](Region& region) { resize_rows([&](int y) { return region.row(y); }, job, out); });
}

}  // namespace feedline::image
