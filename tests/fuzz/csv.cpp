#include "fuzz.hpp"

int LLVMFuzzerTestOneInput(const uint8_t* data, std::size_t size) {
  using namespace reel::data;
  const CsvOptions choices[] = {{},
                                {.label = "1", .labels = Labels::classes},
                                {.label = "b", .ignore = {"a"}, .dtype = reel::DType::f64},
                                {.labels = Labels::numbers, .header = false, .skip_lines = 1},
                                {.header = true, .delimiter = ';', .decimal = ','},
                                {.missing = Missing::nan}};
  for (const CsvOptions& options : choices) {
    fuzz::attempt([&] {
      const Table table = parse_csv({reinterpret_cast<const char*>(data), size}, options);
      fuzz::read_all(table.x);
      fuzz::read_all(table.y);
      const bool consistent = table.x.size(0) == table.y.size(0) && table.x.size(1) == std::ssize(table.feature_names);
      const reel::Tensor present = options.missing == Missing::nan ? where(isnan(table.x), 0, table.x) : table.x;
      if (!consistent || !all(isfinite(present)).item<bool>()) std::abort();
    });
  }
  return 0;
}
