#include "categories.hpp"

#include <algorithm>
#include <map>

namespace reel::detail::core::csv {

std::vector<std::string> Categories::sort(const Cursor& in, std::size_t column, Numbers& numbers,
                                          std::vector<double>& values) const {
  const bool are_numbers = std::ranges::all_of(words, is_number);
  std::map<std::pair<double, std::string>, double> places;
  std::vector<const double*> place_of;
  std::unordered_map<std::string, Cell> spellings, outlines;
  for (Cell word : words) {
    const double value = are_numbers ? numbers.check(word, column, number_in(word)) : 0;
    const std::string name = are_numbers ? text("{}", value) : unescaped(word);
    place_of.push_back(&places[{value, name}]);
    // 10 and 10.0 are one class, but 1.1 and 1.10, or 01 and 1, may well be two.
    if (const std::size_t last = word.find_last_not_of('0');
        are_numbers && last != Cell::npos && word[last] == numbers.mark())
      word = word.substr(0, last);
    Cell other = spellings.emplace(without_slips(name), word).first->second;
    const Cell alike = outlines.emplace(outline_of(name), word).first->second;
    if ((alike.find('\xCC') == Cell::npos) != (word.find('\xCC') == Cell::npos)) other = alike;
    if (other != word)
      in.fail_at(word, column, "{} and {} differ only in spelling or Unicode form", excerpt(word), in.cite(other));
  }
  std::vector<std::string> names;
  for (auto& [key, place] : places) place = static_cast<double>(names.size()), names.push_back(key.second);
  for (double& value : values) value = std::isnan(value) ? value : *place_of[static_cast<std::size_t>(value)];
  return names;
}

}  // namespace reel::detail::core::csv
