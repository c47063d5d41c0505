#pragma once

// Command-line options with clear complaints.

#include <CLI/CLI.hpp>
#include <charconv>
#include <cstdint>
#include <cstdlib>
#include <limits>
#include <string>

namespace examples {

/// CLI11 by itself would read 010 as 8, and clamp what overflows.
inline CLI::Validator whole_number(int64_t least, int64_t most) {
  const auto check = [=](std::string& text) -> std::string {
    int64_t value = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    if (error != std::errc() || end != text.data() + text.size() || value < least || value > most) {
      return "expected a whole number from " + std::to_string(least) + " to " + std::to_string(most) + ", got '" +
             text + "'";
    }
    text = std::to_string(value);
    return {};
  };
  return {check, ""};
}

// Each check gives a complaint, or nothing.

inline std::string check_positive(const std::string& text) {
  char* end = nullptr;
  const double value = std::strtod(text.c_str(), &end);
  const bool good = *end == '\0' && value > 0 && value <= std::numeric_limits<float>::max();
  return good ? "" : "expected a number above 0, such as 0.003, got '" + text + "'";
}

inline std::string check_path(const std::string& text) { return text.empty() ? "expected a path, got nothing" : ""; }

/// An option that takes a whole number from `least` to `most`.
inline CLI::Option* add_count(CLI::App& app, const char* name, int64_t& value, const char* help, int64_t least,
                              int64_t most) {
  return app.add_option(name, value, help)->transform(whole_number(least, most))->type_name("N")->capture_default_str();
}

}  // namespace examples
