#pragma once

#include <csetjmp>
#include <cstdio>

// clang-format off: jpeglib.h needs <cstdio> before it, and jerror.h needs jpeglib.h.
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include "jpeg.h"

namespace feedline::image {

class Takeover;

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

  template <class Info>
  static Library& of(Info* info) {
    return *static_cast<Library*>(info->client_data);
  }

  jpeg_decompress_struct info{};
  Takeover* takeover = nullptr;  // Lets libjpeg's callback find our decoder.

 private:
  // Every scan is a pass over the whole image, so a small file of many scans could take minutes. Encoders write
  // about 10.
  static constexpr int kMaxScans = 100;
  // Some cameras pad a scan. Anything longer is data that the decoder missed because it lost step.
  static constexpr int kMaxPadding = 16;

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

}  // namespace feedline::image
