#include "mnist.hpp"

#include <zlib.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <memory>

#include "../../autograd/ops/creation.hpp"
#include "../../autograd/ops/elementwise.hpp"
#include "../../tensor/fail.hpp"

namespace reel::data {
namespace {

namespace fs = std::filesystem;
using core::fail;

constexpr int64_t kMostBytes = int64_t{1} << 32;
constexpr int64_t kBestCompression = 1032;  // The most that deflate can reach.

/// An IDX file of unsigned bytes. zlib reads plain files as they are.
class IdxFile {
 public:
  explicit IdxFile(const fs::path& path) : name_(path.string()), file_(gzopen(name_.c_str(), "rb"), &gzclose) {
    if (!file_) fail("load_mnist: cannot open '{}': {}", name_, std::strerror(errno));
    gzbuffer(file_.get(), 1 << 18);
  }

  Tensor read(int rank) {
    const Shape shape = read_shape(rank);
    const int64_t count = core::checked_count("load_mnist", shape);
    if (count > kMostBytes) fail("load_mnist: '{}' promises shape {}, which is above the limit of 4 GiB", name_, shape);
    std::error_code error;
    const auto file_bytes = static_cast<int64_t>(fs::file_size(name_, error));
    if (count > file_bytes * (gzdirect(file_.get()) != 0 ? 1 : kBestCompression)) fail_truncated(shape);

    core::Array values(shape, DType::u8, core::cpu_backend());
    if (read_bytes(values.data(), count) != count) fail_truncated(shape);
    // Reading on also makes zlib check the checksum.
    if (char extra = 0; read_bytes(&extra, 1) != 0) fail("load_mnist: '{}' holds more than its shape {}", name_, shape);
    return Tensor(std::move(values));
  }

 private:
  int64_t read_bytes(void* out, int64_t count) {
    const auto got = static_cast<int64_t>(gzfread(out, 1, count, file_.get()));
    int code = Z_OK;
    const char* message = gzerror(file_.get(), &code);
    if (code != Z_OK) fail("load_mnist: cannot read {}. The file may be damaged or cut short.", message);
    return got;
  }

  uint32_t read_word() {
    std::array<unsigned char, 4> bytes{};
    if (read_bytes(bytes.data(), 4) != 4) fail("load_mnist: '{}' ends within its header", name_);
    return uint32_t{bytes[0]} << 24 | uint32_t{bytes[1]} << 16 | uint32_t{bytes[2]} << 8 | bytes[3];
  }

  Shape read_shape(int rank) {
    if (const uint32_t magic = read_word(), expected = 0x800 + rank; magic != expected) {
      fail("load_mnist: '{}' is not an IDX file of {}: it starts with {:#010x}, expected {:#010x}", name_,
           rank == 1 ? "labels" : "images", magic, expected);
    }
    Shape shape;
    for (int axis = 0; axis < rank; ++axis) shape.push_back(read_word());
    return shape;
  }

  [[noreturn]] void fail_truncated(const Shape& shape) const {
    fail("load_mnist: '{}' is cut short: its header promises shape {}", name_, shape);
  }

  std::string name_;
  std::unique_ptr<gzFile_s, decltype(&gzclose)> file_;
};

/// Unpacking tools often turn "images-idx3" into "images.idx3".
Tensor read_part(const fs::path& folder, const std::string& stem, int rank) {
  for (const char separator : {'-', '.'}) {
    for (const char* ending : {"", ".gz"}) {
      const fs::path path = folder / core::text("{}{}idx{}-ubyte{}", stem, separator, rank, ending);
      if (std::error_code error; fs::is_regular_file(path, error)) return IdxFile(path).read(rank);
    }
  }
  fail("load_mnist: '{0}' has neither {1}-idx{2}-ubyte nor {1}-idx{2}-ubyte.gz", folder.string(), stem, rank);
}

Dataset read_split(const fs::path& folder, const std::string& split) {
  const Tensor images = read_part(folder, split + "-images", 3), labels = read_part(folder, split + "-labels", 1);
  if (images.size(0) != labels.size(0)) {
    fail("load_mnist: '{}' has {} {} images but {} labels", folder.string(), images.size(0), split, labels.size(0));
  }
  return {images.unsqueeze(1) / 255, labels.to(DType::i64)};
}

}  // namespace

Splits load_mnist(const std::string& folder) {
  if (std::error_code error; !fs::is_directory(folder, error)) {
    fail("load_mnist: '{}' is not a folder. Give the one that holds train-images-idx3-ubyte(.gz).", folder);
  }
  Splits splits{read_split(folder, "train"), read_split(folder, "t10k")};
  const Shape &train = splits.train.x.shape(), &test = splits.test.x.shape();
  if (train.without(0) != test.without(0)) {
    fail("load_mnist: the images in '{}' differ in size: {} for training and {} for testing", folder, train, test);
  }
  return splits;
}

}  // namespace reel::data
