#include "mnist.hpp"

#include <array>
#include <filesystem>

#include "../../autograd/ops/creation.hpp"
#include "../../autograd/ops/elementwise.hpp"
#include "../../tensor/formats/gzip.hpp"

namespace reel::data {

using namespace detail;

namespace {

namespace fs = std::filesystem;
using core::fail;

constexpr int64_t kMostBytes = int64_t{1} << 32;

/// An IDX file of unsigned bytes, plain or gzipped.
class IdxFile {
 public:
  explicit IdxFile(const fs::path& path) : source_("load_mnist", path.string()), bytes_(source_) {}

  Tensor read(int rank) {
    const Shape shape = read_shape(rank);
    const int64_t count = core::checked_count("load_mnist", shape);
    if (count > kMostBytes) source_.fail("it promises shape {}, which is above the limit of 4 GiB", shape);
    if (count > bytes_.capacity()) fail_truncated(shape);
    core::Array values(shape, DType::u8, core::cpu_backend());
    if (bytes_.read(values.data(), count) != count) fail_truncated(shape);
    // Reading on also checks the checksum.
    if (char extra = 0; bytes_.read(&extra, 1) != 0) source_.fail("it holds more than its shape {}", shape);
    return Tensor(std::move(values));
  }

 private:
  uint32_t read_word() {
    std::array<unsigned char, 4> word{};
    if (bytes_.read(word.data(), 4) != 4) source_.fail("it ends within its header");
    return uint32_t{word[0]} << 24 | uint32_t{word[1]} << 16 | uint32_t{word[2]} << 8 | word[3];
  }

  Shape read_shape(int rank) {
    if (const uint32_t magic = read_word(), expected = 0x800 + rank; magic != expected) {
      source_.fail("it is not an IDX file of {}: it starts with {:#010x}, expected {:#010x}",
                   rank == 1 ? "labels" : "images", magic, expected);
    }
    Shape shape;
    for (int axis = 0; axis < rank; ++axis) shape.push_back(read_word());
    return shape;
  }

  [[noreturn]] void fail_truncated(const Shape& shape) const {
    source_.fail("it is cut short: its header promises shape {}", shape);
  }

  core::Source source_;
  core::Unpacker bytes_;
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
  auto splits = core::report_memory("load_mnist",
                                    [&] { return Splits{read_split(folder, "train"), read_split(folder, "t10k")}; });
  const Shape &train = splits.train.x.shape(), &test = splits.test.x.shape();
  if (train.without(0) != test.without(0)) {
    fail("load_mnist: the images in '{}' differ in size: {} for training and {} for testing", folder, train, test);
  }
  return splits;
}

}  // namespace reel::data
