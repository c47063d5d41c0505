#include "print.hpp"

#include <algorithm>
#include <cmath>
#include <ostream>
#include <string>
#include <vector>

#include "fail.hpp"
#include "map.hpp"

namespace reel::detail::core {
namespace {

constexpr int64_t kMostShown = 1000, kEdge = 3;
constexpr int kLineWidth = 100;

/// The first and last kEdge entries of each axis in `axes`.
Array edges(Array x, AxisSet axes) {
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (!contains(axes, axis)) continue;
    const Array kept(x.shape().with(axis, 2 * kEdge), x.dtype(), x.backend());
    copy_into(kept.sliced(axis, 0, kEdge), x.sliced(axis, 0, kEdge));
    copy_into(kept.sliced(axis, kEdge, kEdge), x.sliced(axis, x.shape()[axis] - kEdge, kEdge));
    x = kept;
  }
  return x;
}

/// One notation for all values, so that their points line up. The stream's default precision, 6, shows 4 decimals.
std::vector<std::string> float_cells(const Array& values, int decimals) {
  const std::span<const double> all(values.data<double>("printing"), values.count());
  double largest = 0, smallest = HUGE_VAL;
  bool whole = true;
  for (const double value : all) {
    if (!std::isfinite(value) || value == 0) continue;
    largest = std::max(largest, std::abs(value));
    smallest = std::min(smallest, std::abs(value));
    whole = whole && value == std::floor(value);
  }
  const bool scientific = largest >= 1e8 || smallest < 1e-4 || (largest < 1e-2 && largest > 0);
  std::vector<std::string> cells;
  for (const double value : all) {
    cells.push_back(scientific ? text("{:.{}e}", value, decimals) : text("{:#.{}f}", value, whole ? 0 : decimals));
  }
  return cells;
}

std::vector<std::string> cells_of(const Array& x, int decimals) {
  const Array values = contiguous(moved(x, cpu_backend()), is_float(x.dtype()) ? DType::f64 : DType::i64);
  if (is_float(x.dtype())) return float_cells(values, decimals);
  std::vector<std::string> cells;
  for (const int64_t value : std::span(values.data<int64_t>("printing"), values.count())) {
    cells.push_back(x.dtype() == DType::boolean ? text("{}", value != 0) : text("{}", value));
  }
  return cells;
}

struct Layout {
  Shape shape;
  AxisSet shortened;
  std::vector<std::string> cells;
  int width = 0;
  std::size_t next = 0;

  void write(std::string& out, int axis) {
    if (axis == shape.rank()) {
      out += text("{:>{}}", cells[next++], width);
      return;
    }
    const bool is_row = axis + 1 == shape.rank();
    const std::string new_line = std::string(axis + 2 < shape.rank() ? ",\n\n" : ",\n") + std::string(axis + 1, ' ');
    const int per_line = is_row ? std::max(1, (kLineWidth - 2 * shape.rank()) / (width + 2)) : 1;
    out += '{';
    for (int64_t i = 0; i < shape[axis]; ++i) {
      const std::string separator = i % per_line == 0 ? new_line : ", ";
      if (i == kEdge && contains(shortened, axis)) out += separator + "...";
      if (i > 0) out += separator;
      write(out, axis + 1);
    }
    out += '}';
  }
};

}  // namespace

void print_values(std::ostream& out, const Array& x) {
  if (x.count() == 0) {
    out << "{}";
    return;
  }
  AxisSet shortened = 0;
  for (int axis = 0; axis < x.rank() && x.count() > kMostShown; ++axis) {
    if (x.shape()[axis] > 2 * kEdge) shortened |= 1U << axis;
  }
  const Array shown = edges(x, shortened);
  const int decimals = out.precision() == 6 ? 4 : static_cast<int>(std::clamp<int64_t>(out.precision(), 0, 20));
  Layout layout{shown.shape(), shortened, cells_of(shown, decimals)};
  for (const std::string& cell : layout.cells) layout.width = std::max(layout.width, static_cast<int>(cell.size()));
  std::string result;
  layout.write(result, 0);
  out << result;
}

}  // namespace reel::detail::core
