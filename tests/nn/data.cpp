#include <zlib.h>

#include <filesystem>

#include "../support/checks.hpp"

namespace test {
namespace {

std::string idx(const Shape& shape, const std::string& values) {
  std::string bytes{0, 0, 8, static_cast<char>(shape.rank())};
  for (const int64_t size : shape) {
    for (const int shift : {24, 16, 8, 0}) bytes += static_cast<char>(size >> shift);
  }
  return bytes + values;
}

struct MnistFolder : Folder {
  MnistFolder() {
    write("train-images-idx3-ubyte", idx({2, 1, 2}, {0, 51, 102, '\xff'}));
    write("train-labels.idx1-ubyte", idx({2}, {7, '\xc8'}));
    write("t10k-labels-idx1-ubyte", idx({1}, {3}));
    write_gzipped(idx({1, 1, 2}, {'\xff', 0}));
  }

  std::string write_gzipped(const std::string& bytes) const {
    std::string name = path() + "/t10k-images-idx3-ubyte.gz";
    gzFile file = gzopen(name.c_str(), "wb");
    gzfwrite(bytes.data(), 1, bytes.size(), file);
    gzclose(file);
    return name;
  }
};

TEST_CASE("load_mnist reads plain and gzipped files") {
  const auto [train, test] = data::load_mnist(MnistFolder().path());
  CHECK(close(train.x, {{{{0., 0.2}}}, {{{0.4, 1.}}}}));
  CHECK(train.x.dtype() == DType::f32);
  CHECK(equal(train.y, {7, 200}));
  CHECK(train.y.dtype() == DType::i64);
  CHECK(equal(test.x, {{{{1, 0}}}}));
}

TEST_CASE("load_mnist names what is wrong with a folder") {
  const auto with_images = [](const std::string& bytes) {
    const MnistFolder folder;
    folder.write("train-images-idx3-ubyte", bytes);
    return data::load_mnist(folder.path());
  };
  CHECK_ERROR(data::load_mnist("no such folder"), "not a folder");
  CHECK_ERROR(data::load_mnist(Folder().path()), "neither train-images-idx3-ubyte");
  CHECK_ERROR(with_images(""), "ends within its header");
  CHECK_ERROR(with_images("<html>Not found</html>"), "not an IDX file of images");
  CHECK_ERROR(with_images(idx({2, 1, 2}, "abc")), "cut short");
  CHECK_ERROR(with_images(idx({2, 1, 2}, "abcde")), "holds more");
  CHECK_ERROR(with_images(idx({1 << 20, 28, 28}, "")), "cut short");
  CHECK_ERROR(with_images(idx({1 << 30, 28, 28}, "")), "limit");
  CHECK_ERROR(with_images(idx({1, 1, 2}, "ab")), "1 train images but 2 labels");
  CHECK_ERROR(with_images(idx({2, 1, 1}, "ab")), "differ in size");

  const MnistFolder folder;
  // A read this long bypasses zlib's own buffer.
  for (const uint32_t width : {2U, 1U << 20}) {
    for (int cut = 1; cut <= 9; ++cut) {
      const std::string name = folder.write_gzipped(idx({1, 1, width}, std::string(width, 'a')));
      std::filesystem::resize_file(name, std::filesystem::file_size(name) - cut);
      CHECK_ERROR(data::load_mnist(folder.path()), "cut short");
    }
  }
}

TEST_CASE("batches cover the data once, in a new order each pass") {
  manual_seed(0);
  const auto batches =
      data::batches({arange(20, here()).reshape({10, 2}), arange(10, here())}, {.size = 4, .shuffle = true});
  const auto pass = [&] {
    Tensors seen;
    for (auto [x, y] : batches) {
      CHECK(equal(x.sum(1), 4 * y + 1));
      seen.push_back(y);
    }
    CHECK(std::ssize(seen) == batches.size());
    return cat(seen);
  };
  const Tensor first = pass(), second = pass();
  CHECK(equal(topk(first, 10, 0, false).values, arange(10)));
  CHECK_FALSE(equal(first, second));
}

TEST_CASE("batches are copies, and may drop the last") {
  const data::Dataset all{arange(5, here()), arange(5, here())};
  int count = 0;
  for (auto [x, y] : data::batches(all, {.size = 2, .drop_last = true})) {
    CHECK(equal(x, arange(2) + 2 * count++));
    x.fill_(0);
  }
  CHECK(count == 2);
  CHECK(equal(all.x, all.y));
  CHECK_ERROR(data::batches(all, {.size = 0}), "at least 1");
  CHECK_ERROR(data::batches({all.x, all.y[0]}), "same number of samples");
}

}  // namespace
}  // namespace test
