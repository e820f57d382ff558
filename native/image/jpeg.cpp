#include "jpeg.h"

#include <algorithm>
#include <csetjmp>
#include <cstdio>
#include <cstring>

// clang-format off: jpeglib.h needs <cstdio> before it, and jerror.h needs jpeglib.h.
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

namespace feedline::image {
namespace {

// Every scan is a pass over the whole image, so a small file of many scans could take minutes. Encoders write about 10.
constexpr int kMaxScans = 100;
// Some cameras pad a scan. Anything longer is data that the decoder missed because it lost step.
constexpr int kMaxPadding = 16;
// libjpeg-turbo writes an aligned row with stores that bypass the cache, which makes it slow to read back.
constexpr int kSkew = 4;

// Owns libjpeg's state, and turns its errors, and its warnings that pixels were made up, into JpegError.
class Library {
 public:
  Library() {
    info.err = jpeg_std_error(&errors_);
    info.client_data = this;
    errors_.error_exit = fail;
    errors_.emit_message = warn;
    progress_.progress_monitor = count_scans;
    call([&] { jpeg_create_decompress(&info); });
    info.progress = &progress_;
  }
  Library(const Library&) = delete;
  ~Library() { jpeg_destroy_decompress(&info); }

  // An error jumps out of `step`, which must therefore hold nothing with a destructor.
  template <class Step>
  void call(Step step) {
    if (setjmp(escape_)) throw JpegError(message_);
    step();
  }

  jpeg_decompress_struct info{};

 private:
  static Library& of(j_common_ptr common) { return *static_cast<Library*>(common->client_data); }

  [[noreturn]] static void fail(j_common_ptr common) {
    common->err->format_message(common, of(common).message_);
    std::longjmp(of(common).escape_, 1);
  }

  static void warn(j_common_ptr common, int level) {
    if (level >= 0) return;  // A trace message.
    switch (common->err->msg_code) {
      case JWRN_ADOBE_XFORM:
      case JWRN_JFIF_MAJOR:
      case JWRN_NOT_SEQUENTIAL:
        return;
      case JWRN_EXTRANEOUS_DATA:
        if (of(common).info.input_scan_number == 0 || common->err->msg_parm.i[0] <= kMaxPadding) return;
    }
    fail(common);
  }

  static void count_scans(j_common_ptr common) {
    Library& self = of(common);
    if (self.info.input_scan_number <= kMaxScans) return;
    std::snprintf(self.message_, sizeof self.message_, "it has more than the limit of %d scans", kMaxScans);
    std::longjmp(self.escape_, 1);
  }

  jpeg_error_mgr errors_{};
  jpeg_progress_mgr progress_{};
  std::jmp_buf escape_;
  char message_[JMSG_LENGTH_MAX];
};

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
  Region(std::string_view data, Box window, int reduction, int channels) : top_(window.y) {
    if (reduction != 1 && reduction != 2 && reduction != 4 && reduction != 8) {
      throw std::invalid_argument("a JPEG is reduced by 1, 2, 4 or 8");
    }
    read_header(library_, data);
    // Decoding may stop before it meets a cut. The end marker cannot occur inside a scan, and usually comes last.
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
      if (top_ > 0) jpeg_skip_scanlines(&info_, top_);
    });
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
  jpeg_decompress_struct& info_ = library_.info;
  JSAMPARRAY line_ = nullptr;
  int top_, offset_ = 0;
};

}  // namespace

JpegShape jpeg_shape(std::string_view data) {
  Library library;
  read_header(library, data);
  const auto& info = library.info;
  return {static_cast<int>(info.image_height), static_cast<int>(info.image_width), info.num_components};
}

void decode_jpeg(std::string_view data, int y, int x, Output out) {
  Region region(data, {y, x, out.height, out.width}, 1, out.channels);
  for (int i = 0; i < out.height; ++i) std::memcpy(out.row(i), region.row(i), out.row_bytes());
}

void resize_jpeg(std::string_view data, const Resize& job, Output out) {
  Region region(data, job.window(), job.reduction, out.channels);
  resize_rows([&](int y) { return region.row(y); }, job, out);
}

}  // namespace feedline::image
