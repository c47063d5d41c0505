#include "fuzz.hpp"

namespace {

using namespace reel::data;

Table read(std::string_view text, const CsvOptions& options) {
  Table table = parse_csv(text, options);
  fuzz::read_all(table.x);
  // Only a table that is read like another may lack its label.
  if (table.y.defined() || !options.like) {
    fuzz::read_all(table.y);
    if (table.x.size(0) != table.y.size(0)) std::abort();
  }
  const reel::Tensor present = options.missing == Missing::nan ? where(isnan(table.x), 0, table.x) : table.x;
  if (table.x.size(1) != std::ssize(table.feature_names) || !all(isfinite(present)).item<bool>()) std::abort();
  if (options.like &&
      (table.feature_names != options.like->feature_names || table.class_names != options.like->class_names))
    std::abort();
  return table;
}

}  // namespace

// An input is one table, or two with "LIKE" between them. The second is read like the first, or else the first again.
int LLVMFuzzerTestOneInput(const uint8_t* data, std::size_t size) {
  constexpr std::string_view kMark = "LIKE";
  const std::string_view text(reinterpret_cast<const char*>(data), size);
  const std::size_t mark = text.find(kMark);
  const CsvOptions choices[] = {{},
                                {.label = "1", .labels = Labels::classes},
                                {.label = "b", .ignore = {"a"}, .dtype = reel::DType::f64},
                                {.labels = Labels::numbers, .header = false, .skip_lines = 1},
                                {.header = true, .delimiter = ';', .decimal = ','},
                                {.missing = Missing::nan}};
  for (CsvOptions options : choices) {
    fuzz::attempt([&] {
      options.like = read(text.substr(0, mark), options);
      read(mark == std::string_view::npos ? text : text.substr(mark + kMark.size()), options);
    });
  }
  return 0;
}
