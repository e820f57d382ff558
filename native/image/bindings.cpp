// The only file of the image kernels that knows Python. Callers allocate the outputs.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <optional>

#include "copy.h"
#include "jpeg.h"
#include "memory/gil.h"
#include "resample.h"
#include "resize.h"

#ifdef FEEDLINE_JPEG
#include "jpeg_takeover.h"
#endif

namespace nb = nanobind;
using namespace nb::literals;

namespace feedline::image {
namespace {

template <class Byte>
using Array = nb::ndarray<Byte, nb::ndim<3>, nb::device::cpu>;
using Source = Array<const std::uint8_t>;
using Target = Array<std::uint8_t>;
using Corners = std::array<int, 4>;

// Reacquiring the GIL can take milliseconds, so it is released only for a copy of more than this many bytes.
constexpr std::size_t kLargeCopy = 1 << 20;

template <class Byte>
View<Byte> view(const Array<Byte>& array) {
  const std::size_t height = array.shape(0), width = array.shape(1), channels = array.shape(2);
  if (array.size() == 0 || height > kMaxRowBytes || width * channels > kMaxRowBytes) {
    throw std::invalid_argument("the array is empty, or has a side of over 2**30 bytes");
  }
  if ((channels > 1 && array.stride(2) != 1) || (width > 1 && array.stride(1) != static_cast<std::int64_t>(channels))) {
    throw std::invalid_argument("the array's rows are not contiguous");
  }
  return {array.data(), static_cast<int>(height), static_cast<int>(width), static_cast<int>(channels), array.stride(0)};
}

Instructions instructions(bool portable) { return portable ? Instructions::portable : best_instructions(); }

Resize job(Corners box, int reduction, Method method, bool antialias, bool mirror, bool portable) {
  return {{box[0], box[1], box[2], box[3]}, reduction, {method, antialias}, instructions(portable), mirror};
}

#ifdef FEEDLINE_JPEG
std::string_view view(const nb::bytes& data) { return {data.c_str(), data.size()}; }

void bind_jpeg(nb::module_& module) {
  nb::exception<JpegError>(module, "JpegError", PyExc_ValueError);
  module.def("jpeg_shape", [](const nb::bytes& data) {
    const auto [height, width, channels] = jpeg_shape(view(data));
    return nb::make_tuple(height, width, channels);
  });
  nb::enum_<Huffman>(module, "Huffman")
      .value("fastest", Huffman::fastest)
      .value("library", Huffman::library)
      .value("own", Huffman::own)
      .value("portable", Huffman::portable);
  module.attr("KNOWN_LIBJPEG") = Takeover::kKnownVersion;
  module.def(
      "decode_jpeg",
      [](const nb::bytes& data, const Target& out, int y, int x, Huffman huffman) {
        const auto bytes = view(data);
        GilReleased released;
        return decode_jpeg(bytes, y, x, view(out), huffman);
      },
      "data"_a, "out"_a.noconvert(), "y"_a, "x"_a, "huffman"_a = Huffman::fastest);
  module.def(
      "resize_jpeg",
      [](const nb::bytes& data, const Target& out, Corners box, int reduction, Method method, bool antialias,
         bool mirror, Huffman huffman) {
        const auto bytes = view(data);
        GilReleased released;
        return resize_jpeg(bytes, job(box, reduction, method, antialias, mirror, false), view(out), huffman);
      },
      "data"_a, "out"_a.noconvert(), "box"_a, "reduction"_a, "method"_a, "antialias"_a, "mirror"_a,
      "huffman"_a = Huffman::fastest);
  module.def(
      "resize_jpegs",
      [](const std::vector<nb::bytes>& files, const std::vector<Target>& outs,
         const std::vector<std::tuple<Corners, int, bool>>& crops, Method method, bool antialias) {
        if (outs.size() != files.size() || crops.size() != files.size()) {
          throw std::invalid_argument("each file needs a crop and an output");
        }
        std::vector<std::string_view> contents;
        for (const nb::bytes& file : files) contents.push_back(view(file));
        GilReleased released;
        for (std::size_t i = 0; i < files.size(); ++i) {
          const auto& [box, reduction, mirror] = crops[i];
          resize_jpeg(contents[i], job(box, reduction, method, antialias, mirror, false), view(outs[i]),
                      Huffman::fastest);
        }
      },
      "files"_a, "outs"_a.noconvert(), "crops"_a, "method"_a, "antialias"_a);
}
#endif

template <class Value>
void bind_resample(nb::module_& module) {
  module.def(
      "resample",
      [](const Array<const Value>& source, const Array<float>& out, Kernel kernel, bool antialias, Grid grid) {
        GilReleased released;
        resample(view(source), view(out), {kernel, antialias, grid});
      },
      "source"_a.noconvert(), "out"_a.noconvert(), "kernel"_a, "antialias"_a, "grid"_a);
}

void bind_floats(nb::module_& module) {
  nb::enum_<Kernel>(module, "Kernel")
      .value("bilinear", Kernel::bilinear)
      .value("bicubic", Kernel::bicubic)
      .value("area", Kernel::area)
      .value("lanczos3", Kernel::lanczos3)
      .value("lanczos5", Kernel::lanczos5)
      .value("gaussian", Kernel::gaussian)
      .value("mitchellcubic", Kernel::mitchellcubic);
  nb::enum_<Grid>(module, "Grid")
      .value("edges", Grid::edges)
      .value("origin", Grid::origin)
      .value("corners", Grid::corners);
  bind_resample<std::uint8_t>(module);
  bind_resample<float>(module);
}

void bind(nb::module_& module) {
  bind_floats(module);
  nb::enum_<Method>(module, "Method")
      .value("nearest", Method::nearest)
      .value("bilinear", Method::bilinear)
      .value("bicubic", Method::bicubic);
  module.def(
      "resize",
      [](const Source& source, const Target& out, Corners box, int reduction, Method method, bool antialias,
         bool portable, bool mirror) {
        GilReleased released;
        resize(view(source), job(box, reduction, method, antialias, mirror, portable), view(out));
      },
      "source"_a.noconvert(), "out"_a.noconvert(), "box"_a, "reduction"_a, "method"_a, "antialias"_a,
      "portable"_a = false, "mirror"_a = false);
  module.def(
      "copy",
      [](const Source& source, const Target& out, bool mirror, bool portable) {
        std::optional<GilReleased> released;
        if (out.size() > kLargeCopy) released.emplace();
        copy(view(source), view(out), mirror, instructions(portable));
      },
      "source"_a.noconvert(), "out"_a.noconvert(), "mirror"_a, "portable"_a = false);
#ifdef FEEDLINE_JPEG
  bind_jpeg(module);
#endif
  module.attr("HAS_JPEG") = nb::hasattr(module, "decode_jpeg");
}

}  // namespace
}  // namespace feedline::image

NB_MODULE(_image, module) { feedline::image::bind(module); }
