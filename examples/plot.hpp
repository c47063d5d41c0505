#pragma once

// Line charts and scatter plots, as SVG.

#include <algorithm>
#include <array>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <limits>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

#include "../tensor/xml.hpp"

namespace examples {

enum class Mark { line, dots };

/// Points that are not finite, or not positive on a logarithmic axis, are left out.
struct Series {
  std::string name = {};  ///< For the legend; may be empty.
  std::vector<double> x = {};
  std::vector<double> y = {};
  Mark mark = Mark::line;
};

struct Chart {
  std::string title = {};
  std::string x_label = {};
  std::string y_label = {};
  std::vector<Series> series = {};
  bool log_y = false;
};

namespace plot {

constexpr int kWidth = 640, kHeight = 420, kLeft = 76, kRight = kWidth - 24, kTop = 64, kBottom = kHeight - 52;
/// Okabe and Ito's colours, which colour-blind readers can tell apart.
constexpr std::array kColours{"#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"};

/// Maps one coordinate of all series to pixels, between round numbers.
class Scale {
 public:
  Scale(const Chart& chart, std::vector<double> Series::* coordinate, bool logarithmic, int first, int last)
      : logarithmic_(logarithmic), first_(first), last_(last) {
    bool whole = true;
    for (const Series& series : chart.series) {
      for (const double value : series.*coordinate) {
        if (!std::isfinite(warp(value))) continue;
        low_ = std::min(low_, warp(value));
        high_ = std::max(high_, warp(value));
        whole = whole && value == std::floor(value);
      }
    }
    if (low_ > high_) low_ = high_ = 0;
    if (const double size = std::max(std::abs(low_), std::abs(high_)); high_ - low_ <= 1e-5 * size) {
      low_ -= size == 0 ? 1 : size / 2;
      high_ += size == 0 ? 1 : size / 2;
    }
    step_ = std::max(round_step((high_ - low_) / 8), whole || logarithmic ? 1.0 : 0.0);
    low_ = std::floor(low_ / step_) * step_;
    high_ = std::ceil(high_ / step_) * step_;
  }

  double operator()(double value) const { return first_ + (last_ - first_) * (warp(value) - low_) / (high_ - low_); }

  std::vector<double> ticks() const {
    std::vector<double> values;
    for (auto i = std::llround(low_ / step_); i <= std::llround(high_ / step_); ++i) {
      const double tick = static_cast<double>(i) * step_;
      values.push_back(logarithmic_ ? std::pow(10, tick) : tick);
    }
    return values;
  }

 private:
  double warp(double value) const { return logarithmic_ ? std::log10(value) : value; }

  /// The next of 1, 2, 5, 10, 20 and so on.
  static double round_step(double least) {
    const double power = std::pow(10, std::floor(std::log10(least))), lead = least / power;
    if (lead <= 2) return power * std::ceil(lead);
    return power * (lead <= 5 ? 5 : 10);
  }

  bool logarithmic_;
  double first_, last_;
  double low_ = std::numeric_limits<double>::infinity(), high_ = -low_, step_ = 1;
};

inline void draw_text(std::ostream& svg, double x, double y, const std::string& words, const char* attributes = "") {
  svg << "<text x='" << x << "' y='" << y << "' " << attributes << '>' << reel::detail::core::escape_xml(words)
      << "</text>\n";
}

inline void draw_axes(std::ostream& svg, const Scale& x, const Scale& y) {
  for (const double tick : x.ticks()) {
    svg << "<path d='M" << x(tick) << ' ' << kTop << 'V' << kBottom << "' stroke='#e4e4e4'/><text x='" << x(tick)
        << "' y='" << kBottom + 18 << "'>" << tick << "</text>\n";
  }
  for (const double tick : y.ticks()) {
    svg << "<path d='M" << kLeft << ' ' << y(tick) << 'H' << kRight << "' stroke='#e4e4e4'/><text x='" << kLeft - 8
        << "' y='" << y(tick) + 4 << "' text-anchor='end'>" << tick << "</text>\n";
  }
  svg << "<path d='M" << kLeft << ' ' << kTop << 'V' << kBottom << 'H' << kRight << "' fill='none' stroke='#777'/>\n";
}

/// A dot is a line of no length, which its round caps make visible. So is a line's lone point.
inline void draw_series(std::ostream& svg, const Series& series, const Scale& x, const Scale& y, const char* colour) {
  if (series.x.size() != series.y.size()) throw std::invalid_argument("a series needs as many x as y");
  const bool dots = series.mark == Mark::dots || series.x.size() == 1;
  svg << "<path fill='none' stroke-linecap='round' stroke-linejoin='round' stroke='" << colour << "' stroke-width='"
      << (dots ? 6 : 2) << "' d='";
  bool joins = false;
  for (std::size_t i = 0; i < series.x.size(); ++i) {
    const double across = x(series.x[i]), down = y(series.y[i]);
    const bool visible = std::isfinite(across) && std::isfinite(down);
    if (visible) svg << (joins ? 'L' : 'M') << across << ' ' << down << (joins ? "" : "h0.01");
    joins = visible && !dots;
  }
  svg << "'/>\n";
}

}  // namespace plot

/// `to_svg({.title = "Loss", .series = {{"training", epochs, losses}}})`.
inline std::string to_svg(const Chart& chart) {
  using namespace plot;
  const Scale x(chart, &Series::x, false, kLeft, kRight), y(chart, &Series::y, chart.log_y, kBottom, kTop);
  std::ostringstream svg;
  svg << "<svg xmlns='http://www.w3.org/2000/svg' width='" << kWidth << "' height='" << kHeight
      << "' font-family='sans-serif' font-size='13' text-anchor='middle'>"
      << "<rect width='100%' height='100%' fill='white'/>\n";
  draw_text(svg, (kLeft + kRight) / 2.0, 24, chart.title, "font-size='16'");
  draw_text(svg, (kLeft + kRight) / 2.0, kHeight - 12, chart.x_label, "fill='#555'");
  draw_text(svg, -(kTop + kBottom) / 2.0, 18, chart.y_label, "fill='#555' transform='rotate(-90)'");
  draw_axes(svg, x, y);
  double legend = kLeft;
  for (std::size_t i = 0; i < chart.series.size(); ++i) {
    const Series& series = chart.series[i];
    const char* colour = kColours[i % kColours.size()];
    draw_series(svg, series, x, y, colour);
    if (series.name.empty()) continue;
    svg << "<circle cx='" << legend + 5 << "' cy='" << kTop - 16 << "' r='5' fill='" << colour << "'/>";
    draw_text(svg, legend + 15, kTop - 12, series.name, "text-anchor='start'");
    legend += 34 + 7 * static_cast<double>(series.name.size());
  }
  svg << "</svg>\n";
  return svg.str();
}

/// Writes `text` to `path`, making its folder if need be.
inline void write_file(const std::filesystem::path& path, const std::string& text) {
  if (path.has_parent_path()) std::filesystem::create_directories(path.parent_path());
  std::ofstream file(path);
  file << text;
  file.close();
  if (!file) throw std::runtime_error("cannot write " + path.string());
}

}  // namespace examples
