#pragma once

#include <string>
#include <string_view>

namespace reel::detail::tape {

/// The page of `tape_html`, around its data. That is JSON as html.cpp writes it, with no '<' in it.
std::string page_around(std::string_view data);

}  // namespace reel::detail::tape
