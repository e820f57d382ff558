// Decodes regions of greyscale and colour JPEGs with libjpeg-turbo.
#pragma once

#include <string_view>

#include "resize.h"

namespace feedline::image {

struct JpegError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct JpegShape {
  int height, width, channels;
};

// Reads the header only. Decoding a progressive file takes memory for the whole image, so check this first.
JpegShape jpeg_shape(std::string_view data);

// Fills `out`, of 1, 3 or 4 channels, with the region of its size whose corner is (y, x).
void decode_jpeg(std::string_view data, int y, int x, Output out);

// The job's reduction is 1, 2, 4 or 8, and is done by the inverse DCT.
void resize_jpeg(std::string_view data, const Resize& job, Output out);

}  // namespace feedline::image
