#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>

#include <algorithm>
#include <utility>

#include "elements/spans.h"
#include "framing/gather.h"
#include "memory/gil.h"
#include "memory/prefetch.h"

namespace feedline {
namespace {

using namespace nb::literals;
using namespace framing;
using Integers = nb::ndarray<const int64_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

// Getting the GIL back from a busy thread takes far longer than framing fewer bytes than this.
constexpr size_t kWorthReleasing = 64 << 10;

// A new NumPy array of objects, to be filled with `bytes`.
class BytesColumn : Pinned {
 public:
  explicit BytesColumn(size_t count)
      : Pinned(nb::module_::import_("numpy").attr("empty")(count, "O"), PyBUF_WRITABLE | PyBUF_FORMAT) {}

  // Puts a `bytes` of `size` at `slot`, and returns its memory for the caller to fill.
  uint8_t* allocate(size_t slot, size_t size) {
    if (slot >= view_.len / sizeof(PyObject*)) throw nb::index_error("slot out of range");
    PyObject*& item = items()[slot];
    if (item != Py_None) throw nb::value_error("slot given twice");
    PyObject* bytes = PyBytes_FromStringAndSize(nullptr, size);
    if (!bytes) throw nb::python_error();
    Py_SETREF(item, bytes);
    return reinterpret_cast<uint8_t*>(PyBytes_AS_STRING(bytes));
  }

  PyObject** items() const { return static_cast<PyObject**>(view_.buf); }
  nb::object array() const { return nb::borrow(view_.obj); }
};

// Hands out consecutive parts of a buffer.
struct Room {
  std::span<uint8_t> rest;

  uint8_t* take(size_t size) {
    if (size > rest.size()) throw nb::index_error("the target is too small");
    return std::exchange(rest, rest.subspan(size)).data();
  }
};

template <typename Work>
auto without_gil(Work work) {
  GilReleased released;
  return work();
}

template <uint32_t (*kernel)(ByteView, uint32_t)>
uint32_t checksum(nb::handle buffer, uint32_t value) {
  const Pinned data(buffer);
  return without_gil([&] { return kernel(data.bytes(), value); });
}

nb::tuple scan_frames(nb::handle buffer, uint64_t max_length, bool check_payloads) {
  const Pinned data(buffer);
  const Scan found = without_gil([&] { return scan(data.bytes(), max_length, check_payloads); });
  const nb::ndarray<nb::numpy, const int64_t> bounds(found.bounds.data(), {found.bounds.size()});
  return nb::make_tuple(nb::cast(bounds, nb::rv_policy::copy), found.stop, found.length);
}

nb::object cut(const nb::tuple& blocks, const SpanTable& table) {
  const Spans spans(blocks, table);
  BytesColumn records(spans.strings.size());
  store_strings(spans.strings, records.items());
  return records.array();
}

void pack(const nb::tuple& blocks, const SpanTable& table, nb::handle target) {
  const Spans spans(blocks, table);
  const Pinned pinned(target, PyBUF_WRITABLE);
  Room room{pinned.bytes()};
  std::optional<GilReleased> released;
  if (pinned.bytes().size() >= kWorthReleasing) released.emplace();
  for (size_t next = 1; const std::string_view string : spans.strings) {
    if (++next < spans.strings.size()) prefetch(spans.strings[next].data(), spans.strings[next].size());
    std::ranges::copy(string, reinterpret_cast<char*>(room.take(string.size())));
  }
}

nb::bytes frame(nb::handle records) {
  const nb::tuple held(records);  // Another thread may change a list while the GIL is released.
  std::vector<ByteView> payloads;
  payloads.reserve(held.size());
  size_t total = 0;
  for (nb::handle record : held) {
    if (!PyBytes_Check(record.ptr())) throw nb::type_error("records must be bytes");
    const size_t size = PyBytes_GET_SIZE(record.ptr());
    payloads.emplace_back(reinterpret_cast<const uint8_t*>(PyBytes_AS_STRING(record.ptr())), size);
    total += size + kOverhead;
  }
  auto frames = nb::steal<nb::bytes>(PyBytes_FromStringAndSize(nullptr, total));
  if (!frames.is_valid()) throw nb::python_error();
  auto* out = reinterpret_cast<uint8_t*>(PyBytes_AS_STRING(frames.ptr()));
  std::optional<GilReleased> released;
  if (total >= kWorthReleasing) released.emplace();
  for (ByteView payload : payloads) out = write_frame(payload, out);
  released.reset();
  return frames;
}

// The strings live as long as the tuple.
std::vector<const char*> as_paths(const nb::tuple& paths) {
  std::vector<const char*> names;
  names.reserve(paths.size());
  for (nb::handle path : paths) {
    names.push_back(PyBytes_AsString(path.ptr()));
    if (!names.back()) throw nb::python_error();
  }
  return names;
}

void map_files(MappedFiles* self, const nb::tuple& paths) {
  const auto names = as_paths(paths);
  without_gil([&] { new (self) MappedFiles(names); });
}

nb::tuple gather_records(const nb::tuple& paths, const Integers& files, const Integers& starts, const Integers& ends,
                         const Integers& slots, bool framed, const MappedFiles* mapped, nb::handle target) {
  const size_t count = files.size();
  if (starts.size() != count || ends.size() != count || slots.size() != count) {
    throw nb::value_error("the arrays differ in length");
  }
  const auto names = as_paths(paths);
  const size_t overhead = framed ? kOverhead : 0;
  std::optional<BytesColumn> records;
  std::optional<Pinned> block;
  Room room{target.is_none() ? std::span<uint8_t>() : block.emplace(target, PyBUF_WRITABLE).bytes()};
  if (!block) records.emplace(count);
  std::vector<Extent> extents(count);
  for (size_t i = 0; i < count; ++i) {
    const auto file = static_cast<size_t>(files(i));
    const size_t size = static_cast<size_t>(ends(i)) - static_cast<size_t>(starts(i));
    if (file >= names.size() || starts(i) < 0 || ends(i) < starts(i) || size < overhead) {
      throw nb::index_error("extent out of range");
    }
    extents[i] = {file, starts(i), size,
                  block ? room.take(size - overhead) : records->allocate(slots(i), size - overhead)};
  }
  const GatherResult result = without_gil([&] {
    const size_t done = mapped && framed ? mapped->gather_frames(extents) : 0;
    const GatherResult rest = gather(names, std::span(extents).subspan(done), framed);
    return GatherResult{done + rest.done, rest.stop, rest.error_number};
  });
  if (result.done == count) return nb::make_tuple(block ? nb::borrow(target) : records->array(), nb::none());
  return nb::make_tuple(nb::none(), nb::make_tuple(result.done, result.stop, result.error_number));
}

}  // namespace

void bind_framing(nb::module_& module) {
  module.attr("HEADER_BYTES") = kHeaderBytes;
  module.attr("OVERHEAD") = kOverhead;
  nb::enum_<Stop>(module, "Stop")
      .value("INCOMPLETE", Stop::kIncomplete)
      .value("BAD_HEADER", Stop::kBadHeader)
      .value("BAD_PAYLOAD", Stop::kBadPayload)
      .value("TOO_LONG", Stop::kTooLong);
  module.def("crc32c", checksum<crc32c>, "buffer"_a, "value"_a = 0);
  module.def("crc32c_portable", checksum<crc32c_portable>, "buffer"_a, "value"_a = 0);
  module.def("mask", mask, "checksum"_a);
  module.def("length_for_checksum", length_for_checksum, "masked"_a);
  module.def("announced_length", [](nb::handle buffer) { return announced_length(Pinned(buffer).bytes()); });
  module.def("check_frame", [](nb::handle buffer) { return check_frame(Pinned(buffer).bytes()); });
  module.def("find_header", [](nb::handle buffer) {
    const Pinned data(buffer);
    return without_gil([&] { return find_header(data.bytes()); });
  });
  module.def("scan", scan_frames, "buffer"_a, "max_length"_a, "check_payloads"_a);
  module.def("cut", cut, "blocks"_a, "table"_a);
  module.def("pack", pack, "blocks"_a, "table"_a, "target"_a);
  module.def("frame", frame, "records"_a);
  nb::class_<MappedFiles>(module, "MappedFiles").def("__init__", map_files, "paths"_a);
  module.def("gather", gather_records, "paths"_a, "files"_a, "starts"_a, "ends"_a, "slots"_a, "framed"_a,
             "mapped"_a.none() = nb::none(), "target"_a.none() = nb::none());
}

}  // namespace feedline
