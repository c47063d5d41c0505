// Batches of any tensors and of a user's class, random splits, and augmentation.

#include <algorithm>
#include <atomic>
#include <set>

#include "../support/checks.hpp"

namespace test {
namespace {

/// Sample i is two noisy numbers, with the label i.
struct Noisy {
  int64_t size() const { return count; }
  std::pair<Tensor, int64_t> get(int64_t i) const {
    ++reads;
    if (i == broken) throw Error("unreadable sample");
    return {rand({2}, here()) + i, i};
  }

  int64_t count = 10, broken = -1;
  mutable std::atomic<int> reads = 0;
};

Tensor sorted(const Tensors& parts) {
  std::vector<int64_t> values = cat(parts).to_vector<int64_t>();
  std::ranges::sort(values);
  return tensor(values);
}

TEST_CASE("batches keep the rows of any number of tensors together") {
  manual_seed(0);
  const Tensor all = arange(7, here());
  Tensors seen;
  for (const auto [a, b, c] : data::batches({all, 2 * all, 3 * all}, {.size = 3, .shuffle = true})) {
    CHECK(equal(b, 2 * a));
    CHECK(equal(c, 3 * a));
    seen.push_back(a);
  }
  CHECK(equal(sorted(seen), all));
  CHECK_FALSE(equal(cat(seen), all));
  seen.clear();
  for (const Tensor& x : data::batches(all, {.size = 3, .drop_last = true})) seen.push_back(x *= 2);
  CHECK(equal(stack(seen), {{0, 2, 4}, {6, 8, 10}}));
  CHECK(equal(all, arange(7)));
  CHECK(equal((*data::batches(Tensors{all, -all}, {.size = 2}).begin())[1], {0, -1}));
  CHECK_ERROR(data::batches({all, all, arange(6, here())}), "same number of samples");
  CHECK_ERROR(data::batches(make(1)), "same number of samples");
  CHECK_ERROR(data::batches(Tensors{}), "no tensor");
}

TEST_CASE("prefetching changes neither the batches nor the random numbers around them") {
  const Noisy source;
  const auto run = [&](int prefetch) {
    manual_seed(3);
    Tensors seen, labels;
    const auto range = data::batches(source, {.size = 4, .shuffle = true, .prefetch = prefetch});
    for (int pass = 0; pass < 2; ++pass) {
      labels.clear();
      for (const auto [x, y] : range) {
        CHECK(close(x.mean(1), y + 0.5, 0, 0.5));
        seen.insert(seen.end(), {x, rand({1, 2}, here())});
        labels.push_back(y);
      }
      CHECK(equal(sorted(labels), arange(10)));
    }
    return cat(seen);
  };
  const Tensor plain = run(0);
  CHECK(equal(run(1), plain));
  CHECK(equal(run(5), plain));
  CHECK_ERROR(data::batches(source, {.prefetch = -1}), "must not be negative");
}

TEST_CASE("a sample's error comes with its own batch") {
  for (const int prefetch : {0, 3}) {
    const Noisy source{.broken = 5};
    int good = 0;
    const auto run = [&] {
      for (const auto [x, y] : data::batches(source, {.size = 2, .prefetch = prefetch})) good += x.size(0);
    };
    CHECK_ERROR(run(), "unreadable sample");
    CHECK(good == 4);
  }
}

TEST_CASE("leaving a loop early ends the reading") {
  const Noisy source{.count = 1000};
  for (const auto [x, y] : data::batches(source, {.prefetch = 2})) {
    if (y.item() == 1) break;
  }
  CHECK(source.reads >= 2);
  CHECK(source.reads <= 4);
}

TEST_CASE("samples of different lengths need padding") {
  const std::vector<std::tuple<Tensor, double, bool>> samples{{make({1, 2, 3}), 0.5, true}, {make({4}), 1.5, false}};
  const auto [tokens, weights, flags] = *data::batches(samples, {.size = 2, .pad = -1}).begin();
  CHECK(equal(tokens, {{1, 2, 3}, {4, -1, -1}}));
  CHECK(equal(weights, {0.5, 1.5}));
  CHECK(flags.dtype() == DType::boolean);
  CHECK_ERROR(*data::batches(samples, {.size = 2}).begin(), "pass {.pad = 0}");
}

TEST_CASE("a field is in all samples of a batch, or in none") {
  const data::Dataset bare{make(1), {}}, labelled{make(2), make(3)};
  const auto first_of = [](std::vector<data::Dataset> samples) {
    return *data::batches(std::move(samples), {.size = 2}).begin();
  };
  CHECK_FALSE(first_of({bare, bare}).y.defined());
  CHECK_ERROR(first_of({bare, labelled}), "absent from only some");
  CHECK_ERROR(first_of({labelled, bare}), "absent from only some");
}

TEST_CASE("random_split puts each sample in exactly one part") {
  manual_seed(0);
  const data::Dataset all{arange(10, here()), -arange(10, here())};
  const auto [a, b, c] = data::random_split(all, {0.33, 0.33, 0.34});
  CHECK(std::vector{a.size(), b.size(), c.size()} == std::vector<int64_t>{3, 4, 3});
  CHECK(equal(sorted({a.x, b.x, c.x}), all.x));
  CHECK(equal(b.y, -b.x));
  CHECK(data::random_split(all, {10, 0})[1].size() == 0);
  CHECK_ERROR(data::random_split(all, {5, 4}), "add up to 10");
  CHECK_ERROR(data::random_split(all, {1.5, -0.5}), "must not be negative");

  const Noisy source;
  Tensors labels;
  for (const auto& part : data::random_split(source, {7, 3})) {
    for (const auto [x, y] : data::batches(part, {.size = 10})) labels.push_back(y);
  }
  CHECK(labels.at(0).numel() == 7);
  CHECK(equal(sorted(labels), arange(10)));
}

TEST_CASE("each image gets its own crop and its own flip") {
  manual_seed(0);
  const Tensor image = arange(12, here()).reshape({2, 2, 3}) + 1, images = image.expand({200, 2, 2, 3});
  const auto kinds = [](const Tensor& batch) {
    std::set<std::vector<int64_t>> found;
    const Tensor host = batch.to(Device::cpu());
    for (int64_t i = 0; i < host.size(0); ++i) found.insert(host[i].to_vector<int64_t>());
    return found;
  };
  const Tensor padded = pad(image, {0, 0, 1, 1});
  Tensors windows;
  for (int64_t i = 0; i < 6; ++i) windows.push_back(padded.slice(1, i / 2, i / 2 + 2).slice(2, i % 2, i % 2 + 2));
  CHECK(kinds(data::random_crop(images, 2, {.padding = {1, 0}})) == kinds(stack(windows)));
  CHECK(kinds(data::random_flip(images)) == kinds(stack({image, flip(image, -1)})));
  CHECK(equal(data::random_crop(image, {2, 3}), image));
  CHECK(equal(data::random_flip(image, 1), flip(image, -1)));
  CHECK_ERROR(data::random_crop(image, 3), "does not fit");
  CHECK_ERROR(data::random_flip(image[0]), "expected shape");
  CHECK_ERROR(data::random_flip(image, 2), "from 0 to 1");
}

}  // namespace
}  // namespace test
