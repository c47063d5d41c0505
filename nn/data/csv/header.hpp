#pragma once

// Finds a table's delimiter and its header from the top rows.

#include "../csv.hpp"
#include "cursor.hpp"

namespace reel::detail::core::csv {

/// Sets the delimiter, and moves the cursor to the first row of data. Gives the names, and whether a header has them.
std::pair<std::vector<std::string>, bool> read_header(Cursor& in, const data::CsvOptions& options);

}  // namespace reel::detail::core::csv
