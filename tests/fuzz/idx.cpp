// load_mnist reads a folder: this fills the current one. An input is the images, "LABELS", and then the labels.

#include <fstream>

#include "fuzz.hpp"

int LLVMFuzzerTestOneInput(const uint8_t* data, std::size_t size) {
  constexpr std::string_view kMark = "LABELS";
  const std::string_view bytes(reinterpret_cast<const char*>(data), size);
  const std::size_t mark = std::min(bytes.find(kMark), size);
  for (const std::string split : {"train", "t10k"}) {
    std::ofstream(split + "-images-idx3-ubyte") << bytes.substr(0, mark);
    std::ofstream(split + "-labels-idx1-ubyte") << bytes.substr(std::min(mark + kMark.size(), size));
  }
  return fuzz::attempt([] {
    const auto [train, test] = reel::data::load_mnist(".");
    for (const reel::Tensor& x : {train.x, train.y, test.x, test.y}) fuzz::read_all(x);
  });
}
