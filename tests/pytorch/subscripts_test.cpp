// The cases of subscripts.py.

#include <doctest/doctest.h>

#include "fixture.hpp"

namespace test::pytorch {
namespace {

auto subscript(const Case& c, const Tensor& x) {
  const Tensor rows = c["rows"], grid = c["grid"], flags = c["flags"];
  switch (c.integer("number")) {
    case 0: return x(rows);
    case 1: return x(all(), rows);
    case 2: return x(rows, rows);
    case 3: return x(rows, all(), grid);
    case 4: return x(all(), rows, grid);
    case 5: return x(1, all(), rows);
    case 6: return x(all(), 1, rows);
    case 7: return x(rows, ellipsis(), 0);
    case 8: return x(all(), rows, newaxis(), rows);
    case 9: return x(range({}, {}, -1), grid, range(3, 0, -2));
    case 10: return x(flags);
    case 11: return x(all(), c["plane"]);
    case 12: return x(flags, all(), rows(range(0, 2)));
    default: return x(ellipsis(), range(-5, -100, -1));
  }
}

TEST_CASE("index tensors and masks read and write what NumPy's do, in any layout") {
  for (const bool transposed : {false, true}) {
    for_each_case("subscripts", "subscript", [&](const Case& c) {
      const Tensor y = transposed ? c["x"].transpose(0, 2).clone().transpose(0, 2) : c["x"].clone();
      const Tensor picked = subscript(c, y).clone();
      subscript(c, y) =
          c["values"].expand({picked.numel(), -1}).flatten()(range(0, picked.numel())).reshape(picked.shape());
      c.expect({picked, y});
    });
  }
}

}  // namespace
}  // namespace test::pytorch
