// Puts our Huffman decoder in the place of libjpeg's. This is the only code that relies on the library's insides.
#pragma once

#include <string>

#include "jpeg_library.h"
#include "scan.h"

namespace feedline::image {

class Takeover {
 public:
  // The releases of libjpeg-turbo whose insides are known to be as jpeg_takeover.cpp says.
#if LIBJPEG_TURBO_VERSION_NUMBER >= 2001000 && LIBJPEG_TURBO_VERSION_NUMBER < 3003000
  static constexpr bool kKnownVersion = true;
#else
  static constexpr bool kKnownVersion = false;
#endif

  // A colour JPEG of 64 x 64 pixels, whose blocks all differ.
  static std::string sample();
  // Whether the file is a single scan of 8-bit, sequential, Huffman-coded blocks.
  static bool suits(jpeg_decompress_struct& info);

  // Construct this after jpeg_crop_scanline, with the columns that it gave, and before any row is read or skipped.
  // From then on, anything unusual in the scan is an error.
  Takeover(Library& library, int left, int width, Instructions instructions);
  Takeover(const Takeover&) = delete;

 private:
  static boolean decode_unit(j_decompress_ptr info, JBLOCKROW* blocks);

  Scan scan_;
  int first_column_, last_column_, column_ = 0, rows_left_;
};

}  // namespace feedline::image
