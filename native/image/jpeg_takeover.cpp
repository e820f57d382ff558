// What this assumes of libjpeg-turbo, beyond its manual:
// - Its entropy decoder starts with the two functions of EntropyDecoder, as in jpegint.h, which is often not installed.
// - It calls the second once for each unit, in order, with blocks of zeros, or with null in rows that it skips.
// - It uses no block of a unit that lies beside the cropped columns, and only the DC of a block scaled to one pixel.
#include "jpeg_takeover.h"

#include <cstring>
#include <vector>

namespace feedline::image {
namespace {

struct EntropyDecoder {
  void (*start_pass)(j_decompress_ptr);
  boolean (*decode_mcu)(j_decompress_ptr, JBLOCKROW*);
};

static_assert(D_MAX_BLOCKS_IN_MCU <= Scan::kMaxBlocks && MAX_COMPS_IN_SCAN <= Scan::kMaxComponents);

int scaled_size(const jpeg_component_info& component) {
#if JPEG_LIB_VERSION >= 70
  return component.DCT_h_scaled_size;
#else
  return component.DCT_scaled_size;
#endif
}

StoredCode stored(const JHUFF_TBL* table) { return {table->bits + 1, table->huffval}; }

Scan open_scan(const jpeg_decompress_struct& info, Instructions instructions) {
  std::vector<Scan::Block> blocks;
  for (const int index : std::span(info.MCU_membership, info.blocks_in_MCU)) {
    const jpeg_component_info& component = *info.cur_comp_info[index];
    blocks.push_back({index, stored(info.dc_huff_tbl_ptrs[component.dc_tbl_no]),
                      stored(info.ac_huff_tbl_ptrs[component.ac_tbl_no]),
                      component.component_needed && scaled_size(component) > 1});
  }
  const std::string_view data(reinterpret_cast<const char*>(info.src->next_input_byte), info.src->bytes_in_buffer);
  return {data, blocks, static_cast<int>(info.restart_interval), instructions};
}

}  // namespace

std::string Takeover::sample() {
  using namespace std::string_literals;
  std::string file = "\xFF\xD8\xFF\xDB\0\x43\0"s + std::string(64, 4);    // One quantization table.
  file += "\xFF\xC0\0\x11\x08\0\x40\0\x40\x03\1\x22\0\2\x11\0\3\x11\0"s;  // 64 x 64, sampled 4:2:0.
  // One DC word, 0, for a value of 3 bits. Two AC words: 0 for a value of 5 bits after one zero, and 10 for the end.
  file += "\xFF\xC4\0\x14\0\1"s + std::string(15, 0) + "\3";
  file += "\xFF\xC4\0\x15\x10\1\1"s + std::string(14, 0) + "\x15\0"s;
  file += "\xFF\xDA\0\x0C\3\1\0\2\0\3\0\0\x3F\0"s;
  // Each block is 0ddd 0aaaaa 0aaaaa 0aaaaa 10.
  for (int block = 0; block < 16 * 6; ++block) {
    const int bits = block * 5 % 8 << 20 | block % 29 << 14 | block % 31 << 8 | block % 23 << 2 | 2;
    for (const int shift : {16, 8, 0}) file += static_cast<char>(bits >> shift);
  }
  return file + "\xFF\xD9";
}

bool Takeover::suits(jpeg_decompress_struct& info) {
  return !info.progressive_mode && !info.arith_code && info.data_precision == 8 && info.Ss == 0 && info.Se == 63 &&
         info.Ah == 0 && info.Al == 0 && !jpeg_has_multiple_scans(&info);
}

Takeover::Takeover(Library& library, int left, int width, Instructions instructions)
    : scan_(open_scan(library.info, instructions)), rows_left_(library.info.MCU_rows_in_scan) {
  const jpeg_decompress_struct& info = library.info;
  const int unit_width = DCTSIZE / info.scale_denom * (info.comps_in_scan == 1 ? 1 : info.max_h_samp_factor);
  first_column_ = left / unit_width;
  last_column_ = (left + width - 1) / unit_width;
  library.takeover = this;
  const auto replacement = &decode_unit;
  std::memcpy(reinterpret_cast<char*>(info.entropy) + offsetof(EntropyDecoder, decode_mcu), &replacement,
              sizeof replacement);
}

boolean Takeover::decode_unit(j_decompress_ptr info, JBLOCKROW* blocks) {
  Takeover& self = *Library::of(info).takeover;
  const bool wanted = self.first_column_ <= self.column_ && self.column_ <= self.last_column_;
  if (!self.scan_.next(wanted ? blocks : nullptr)) ERREXIT(info, JERR_NOTIMPL);
  if (++self.column_ < static_cast<int>(info->MCUs_per_row)) return TRUE;
  self.column_ = 0;
  if (--self.rows_left_ == 0) {
    // Hand the rest of the data back, so that libjpeg checks what follows the scan. Its own decoder would have read
    // further ahead, so it accepts no trailing bytes now that it would have rejected then.
    const std::string_view rest = self.scan_.unread();
    info->src->next_input_byte = reinterpret_cast<const JOCTET*>(rest.data());
    info->src->bytes_in_buffer = rest.size();
  }
  return TRUE;
}

}  // namespace feedline::image
