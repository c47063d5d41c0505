#include "npy.hpp"

#include <algorithm>
#include <charconv>
#include <utility>

#include "../map.hpp"
#include "elements.hpp"

namespace reel::detail::core {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr int64_t kVersionEnd = 8;
constexpr uint32_t kLongestNpyHeader = 1 << 20;
constexpr std::size_t kAlignment = 64;

/// The header, which is a Python literal: {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }
class NpyHeader {
 public:
  NpyHeader(const Source& source, std::string_view literal) : source_(source), rest_(literal) {
    expect("{");
    items("}", [&] { field(); });
    skip_spaces();
    if (!rest_.empty()) fail_syntax("its end");
    if (!type || !has_order_ || !has_shape_) source.fail("its header lacks 'descr', 'fortran_order' or 'shape'");
  }

  const StoredType* type = nullptr;
  bool big_endian = false, fortran_order = false;
  Shape shape;

 private:
  void field() {
    const std::string_view key = string();
    expect(":");
    if (key == "descr" && !type) {
      descr();
    } else if (key == "fortran_order" && !std::exchange(has_order_, true)) {
      fortran_order = take("True");
      if (!fortran_order) expect("False");
    } else if (key == "shape" && !std::exchange(has_shape_, true)) {
      expect("(");
      items(")", [&] { axis(); });
    } else {
      source_.fail("its header has the unknown or repeated key {}", excerpt(key));
    }
  }

  void descr() {
    if (take("[")) source_.fail("it holds a structured array. Save each field as an array of its own.");
    const std::string_view whole = string();
    big_endian = whole.starts_with('>');
    type = find_stored_type(&StoredType::npy_name, whole.substr(whole.find_first_of("<>|=") == 0 ? 1 : 0));
    if (!type)
      source_.fail("its dtype is {}. Only booleans, integers and floats of up to 64 bits load.", excerpt(whole));
  }

  void axis() {
    skip_spaces();
    int64_t size = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), size);
    if (error != std::errc()) fail_syntax("a size");
    rest_.remove_prefix(end - rest_.data());
    take("L");  // Python 2 wrote it.
    if (shape.rank() == backend::kMaxRank) source_.fail("its array has more than {} axes", backend::kMaxRank);
    shape.push_back(size);
  }

  template <class Item>
  void items(std::string_view closing, Item item) {
    while (!take(closing)) {
      item();
      if (!take(",")) return expect(closing);
    }
  }

  std::string_view string() {
    const char quote = take("\"") ? '"' : '\'';
    if (quote == '\'') expect("'");
    const std::string_view inside = rest_.substr(0, rest_.find(quote));
    rest_.remove_prefix(inside.size());
    expect({&quote, 1});
    return inside;
  }

  void skip_spaces() { rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size())); }
  bool take(std::string_view token) {
    skip_spaces();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }
  void expect(std::string_view token) {
    if (!take(token)) fail_syntax(token);
  }
  [[noreturn]] void fail_syntax(std::string_view expected) const {
    source_.fail("its header is damaged: expected {} at {}", expected, excerpt(rest_));
  }

  const Source& source_;
  std::string_view rest_;
  bool has_order_ = false, has_shape_ = false;
};

}  // namespace

Array read_npy(const Source& source) {
  const std::string start = source.read_text(0, kVersionEnd, "the signature");
  if (start.starts_with("PK")) source.fail("it is a zip archive, such as .npz, not one .npy array. Unzip it first.");
  if (!start.starts_with(kMagic)) source.fail("it is not a .npy file: it does not start with \\x93NUMPY");
  const int major = static_cast<uint8_t>(start[6]), minor = static_cast<uint8_t>(start[7]);
  if (major < 1 || major > 3 || minor != 0) source.fail("it has version {}.{}, but only 1.0 to 3.0 load", major, minor);

  uint32_t length = 0;
  const int64_t header_start = kVersionEnd + (major == 1 ? 2 : 4);
  source.read(kVersionEnd, header_start - kVersionEnd, &length);
  if (length > kLongestNpyHeader) source.fail("its header of {} bytes is above the limit of 1 MiB", length);
  const std::string literal = source.read_text(header_start, length, "the header");
  const NpyHeader header(source, literal);

  // Fortran order is the row-major order of the reversed axes.
  Shape shape = header.shape;
  Axes order = shape;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    order[axis] = header.fortran_order ? shape.rank() - 1 - axis : axis;
    shape[axis] = header.shape[order[axis]];
  }
  const int64_t offset = header_start + length,
                extra = source.size() - offset - stored_bytes(source, shape, *header.type);
  if (extra > 0) source.fail("{} bytes follow its array of shape {}. Save one array per file.", extra, header.shape);
  return contiguous(read_elements(source, {offset, shape, header.type}, header.big_endian).permuted(order));
}

void write_npy(const char* op, const std::string& path, const Array& values) {
  const StoredType& type = stored_type(values.dtype());
  std::string sizes;
  for (const int64_t size : values.shape()) sizes += text("{}{}", sizes.empty() ? "" : ", ", size);
  std::string header = text("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                            type.bytes == 1 ? '|' : '<', type.npy_name, sizes, values.rank() == 1 ? "," : "");
  while ((kVersionEnd + 2 + header.size() + 1) % kAlignment != 0) header += ' ';
  header += '\n';

  const auto length = static_cast<uint16_t>(header.size());
  Replacement file(op, path);
  file.write(kMagic.data(), kMagic.size());
  file.write("\1\0", 2);
  file.write(&length, sizeof(length));
  file.write(header.data(), header.size());
  write_elements(file, values);
  file.commit();
}

}  // namespace reel::detail::core
