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

// Chooses the Huffman decoder. The pixels and the errors are the same with each. `fastest` uses our decoder except for
// small jobs, and the other values are for tests: `library` always uses libjpeg's, and `own` and `portable` use ours
// for small jobs too. An unusual or damaged scan always goes to libjpeg.
enum class Huffman { fastest, library, own, portable };

// Whether this libjpeg lets its Huffman decoder be replaced.
bool has_own_huffman();

// Reads the header only. Decoding a progressive file takes memory for the whole image, so check this first.
JpegShape jpeg_shape(std::string_view data);

// Fills `out`, of 1, 3 or 4 channels, with the region of its size whose corner is (y, x).
// Like resize_jpeg, it returns whether our own decoder read the codes.
bool decode_jpeg(std::string_view data, int y, int x, Output out, Huffman huffman);

// Decodes the job's region and resizes it into `out`. The reduction is 1, 2, 4 or 8, and is done by the inverse DCT.
bool resize_jpeg(std::string_view data, const Resize& job, Output out, Huffman huffman);

}  // namespace feedline::image
