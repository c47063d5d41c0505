#include "confusion.hpp"

#include <algorithm>

#include "../../autograd/grad.hpp"
#include "../../autograd/ops/creation.hpp"
#include "../../autograd/ops/elementwise.hpp"
#include "../../autograd/ops/op.hpp"

namespace reel::metrics {

using namespace detail;

namespace {

using core::fail;

constexpr const char* kName = "confusion_matrix";
constexpr int64_t kMostClasses = 1 << 15;

/// Contiguous i64, or an error that gives the first value that is not whole.
Tensor whole_numbers(const char* role, const Tensor& x) {
  const Tensor whole = x.to(DType::i64).contiguous();
  if (!is_float(x.dtype())) return whole;
  if (const Tensor wrong = (whole != x).flatten(); wrong.any().item<bool>()) {
    const auto position = wrong.argmax().item<int64_t>();
    fail("{}: {} must be whole numbers, got {} at position {}", kName, role, x.flatten()[position].item(), position);
  }
  return whole;
}

int64_t class_count(const Tensor& labels, const Tensor& predictions, std::optional<int64_t> given) {
  if (given && (*given < 0 || *given > kMostClasses)) {
    fail("{}: num_classes must be from 0 to {}, got {}", kName, kMostClasses, *given);
  }
  if (given || labels.numel() == 0) return given.value_or(0);
  const auto largest = maximum(labels.max(), predictions.max()).item<int64_t>();
  if (largest >= kMostClasses) {
    fail("{}: class {} would need a matrix too large to be meant; the limit is {} classes", kName, largest,
         kMostClasses);
  }
  return std::max<int64_t>(largest + 1, 2);  // A 1x1 matrix would broadcast when it is added to another.
}

/// Counts must come out exact.
Tensor converted(const Tensor& totals, DType dtype, bool are_counts) {
  const Tensor result = totals.to(dtype);
  if (dtype != totals.dtype() && (are_counts || !is_float(dtype)) &&
      (result.to(totals.dtype()) != totals).any().item<bool>()) {
    fail("{}: totals up to {} do not fit exactly in {}. Give a wider dtype.", kName, abs(totals).max().item(), dtype);
  }
  return result;
}

struct Counts {
  Tensor right, labelled, predicted;

  Counts(const char* op, const Tensor& matrix) {
    if (matrix.ndim() != 2 || matrix.size(0) != matrix.size(1)) {
      fail("{}: expected a square confusion matrix, got shape {}", op, matrix.shape());
    }
    const Tensor cells = matrix.detach().to(DType::f64);
    right = cells.flatten().slice(0, 0, cells.numel(), cells.size(0) + 1);
    labelled = cells.sum(1);
    predicted = cells.sum(0);
  }

  static Tensor ratio(const Tensor& part, const Tensor& whole) { return where(whole == 0, 0, part / whole); }
  Tensor precision() const { return ratio(right, predicted); }
  Tensor recall() const { return ratio(right, labelled); }
  Tensor f1() const { return ratio(2 * right, labelled + predicted); }
  double macro(Tensor (Counts::*score)() const) const {
    return ratio((this->*score)().sum(), ((labelled != 0) | (predicted != 0)).sum()).item();
  }
};

}  // namespace

Tensor confusion_matrix(const Tensor& labels, const Tensor& predictions, const ConfusionOptions& options) {
  const NoGrad guard;
  const Tensor& given_weights = options.weights;
  tape::require_one_device(kName, {&labels, &predictions, &given_weights});
  if (labels.shape() != predictions.shape()) {
    fail("{}: labels and predictions need the same shape, got {} and {}.{}", kName, labels.shape(), predictions.shape(),
         predictions.ndim() == labels.ndim() + 1 ? "\nIf the predictions are scores, take their argmax." : "");
  }
  DType dtype = options.dtype.value_or(DType::i64);
  Tensor weights;
  if (given_weights.defined()) {
    if (given_weights.shape() != labels.shape()) {
      fail("{}: the weights need the labels' shape {}, got {}", kName, labels.shape(), given_weights.shape());
    }
    if (!options.dtype && given_weights.dtype() != DType::boolean) dtype = given_weights.dtype();
    weights = is_float(dtype) && is_float(given_weights.dtype())
                  ? given_weights.to(DType::f64).contiguous()
                  : whole_numbers("weights for an integer dtype", given_weights);
  }
  const Tensor rows = whole_numbers("labels", labels), columns = whole_numbers("predictions", predictions);
  const int64_t classes = class_count(rows, columns, options.num_classes);
  const Tensor totals = zeros({classes, classes}, {weights.defined() ? weights.dtype() : DType::i64, labels.device()});
  if (rows.numel() > 0) {
    core::launch(
        totals.array().backend(), &core::Backend::confusion,
        backend::ConfusionCall{totals.dtype(), rows.numel(), classes, rows.array().address<int64_t>(),
                               columns.array().address<int64_t>(),
                               weights.defined() ? weights.array().address() : nullptr, totals.array().address()});
  }
  return converted(totals, dtype, !weights.defined());
}

double accuracy(const Tensor& matrix) {
  const Counts counts("accuracy", matrix);
  return Counts::ratio(counts.right.sum(), counts.labelled.sum()).item();
}

Tensor precision(const Tensor& matrix) { return Counts("precision", matrix).precision(); }
Tensor recall(const Tensor& matrix) { return Counts("recall", matrix).recall(); }
Tensor f1(const Tensor& matrix) { return Counts("f1", matrix).f1(); }
double macro_precision(const Tensor& matrix) { return Counts("macro_precision", matrix).macro(&Counts::precision); }
double macro_recall(const Tensor& matrix) { return Counts("macro_recall", matrix).macro(&Counts::recall); }
double macro_f1(const Tensor& matrix) { return Counts("macro_f1", matrix).macro(&Counts::f1); }

}  // namespace reel::metrics
