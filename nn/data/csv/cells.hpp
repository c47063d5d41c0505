#pragma once

// What the text of one cell says.

#include <string>
#include <string_view>

namespace reel::detail::core::csv {

/// A cell's text within the file, without quotes and spaces around it. Its address gives its line.
using Cell = std::string_view;

Cell trimmed(Cell text);
/// With each doubled quote as one.
std::string unescaped(Cell cell);
/// Whether they are equal but for ASCII letter case.
bool same_word(Cell a, Cell b);

bool is_missing(Cell cell);
/// Its value, with either decimal mark, or NaN if it is no finite number.
double number_in(Cell cell);
bool is_number(Cell cell);
/// Whether it is a number, true or false.
bool is_value(Cell cell);
/// Whether it starts with a digit after any sign or currency, as amounts and dates do, or is an infinity.
bool is_quantity(Cell cell);

/// What is left of a name without the slips of typing: letter case, width, spaces and a final full stop.
std::string without_slips(Cell name);
/// A name's ASCII without the letters that carry a combining accent, whose first byte is CC. Both forms of é vanish.
std::string outline_of(Cell name);

}  // namespace reel::detail::core::csv
