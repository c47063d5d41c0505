#pragma once

// Grades the backwards of exercises.hpp with gradcheck.

#include <algorithm>
#include <exception>
#include <iomanip>
#include <iostream>
#include <sstream>
#include <string>
#include <string_view>

#include "exercises.hpp"

namespace exercises {

struct Grade {
  GradcheckReport report = {};
  bool is_blank = false;
};

inline Grade grade(const Exercise& exercise) {
  Grade result;
  const CustomOp op =
      custom_op(exercise.name, exercise.forward, [&](const Tensors& in, const Tensor& out, const Tensor& grad) {
        Tensors gradients = exercise.backward(in, out, grad);
        result.is_blank = std::ranges::none_of(gradients, [](const Tensor& gradient) { return gradient.defined(); });
        return gradients;
      });
  // Checked alone, an op may only ever get gradients of 0 and 1, for which abs(grad) or grad * grad would do as well.
  const auto weighted = [&](const Tensors& in) {
    const Tensor y = op(in);
    return y * -uniform(y.shape());
  };
  try {
    result.report = gradcheck(op, exercise.inputs);
    if (result.report) result.report = gradcheck(weighted, exercise.inputs);
  } catch (const std::exception& error) {
    // Shapes that do not fit are a wrong answer like any other, and the later exercises still count.
    result.report.verdict = Verdict::fail;
    result.report.reason = std::string("the backward threw an error: ") + error.what();
  }
  return result;
}

/// Prints each grade, and help for the first exercise that is not right. Returns 0 if all are right or, with
/// --expect-blanks, if all are blank and fail.
inline int run(int argc, char** argv) {
  set_default_dtype(DType::f64);
  std::ostringstream help;
  int count = 0, right = 0, failed_blanks = 0;
  for (const Exercise& exercise : all_exercises()) {
    // The name shows first, in case the answer crashes.
    std::cout << std::setw(2) << std::right << ++count << ". " << std::setw(15) << std::left << exercise.name
              << std::flush;
    const auto [report, is_blank] = grade(exercise);
    const char* fault = is_blank ? "blank" : "wrong";
    std::cout << (report ? "right" : fault) << '\n';
    if (report) ++right;
    if (is_blank && report.verdict == Verdict::fail) ++failed_blanks;
    if (!report && help.str().empty()) {
      help << "\nNext is " << count << ". " << exercise.name << ": " << exercise.task << '\n'
           << report << "\nHint: " << exercise.hint << '\n';
    }
  }
  std::cout << right << " of " << count << " are right.\n" << help.str();
  const bool expect_blanks = argc > 1 && std::string_view(argv[1]) == "--expect-blanks";
  return (expect_blanks ? failed_blanks : right) == count ? 0 : 1;
}

}  // namespace exercises
