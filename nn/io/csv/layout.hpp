#pragma once

// Finds, from a table's first rows, its delimiter, its header and what each column is for.

#include <string>
#include <vector>

#include "../csv.hpp"
#include "rows.hpp"

namespace reel::core::csv {

enum class Role : uint8_t { feature, label, ignored, blank };

struct Layout {
  char delimiter;
  std::size_t rows_above_data;  ///< Titles and the header. Blank rows do not count.
  bool has_header;
  std::vector<std::string> names;
  std::vector<Role> roles;
  std::size_t label;
};

Layout find_layout(const Document& document, const data::CsvOptions& options);

}  // namespace reel::core::csv
