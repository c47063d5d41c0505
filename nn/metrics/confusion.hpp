#pragma once

#include <optional>
#include <string>
#include <vector>

#include "../../autograd/tensor.hpp"

namespace reel::metrics {

struct ConfusionOptions {
  /// By default the largest value plus one. Give it if the matrices of several batches are to be added.
  std::optional<int64_t> num_classes = {};
  /// One per sample, in place of 1.
  Tensor weights = {};
  /// By default i64, or that of the weights.
  std::optional<DType> dtype = {};
};

/// Counts the samples with each true label (row) and prediction (column), for up to 32,768 classes. Both are integers,
/// or floats with whole values. It is never on the tape.
Tensor confusion_matrix(const Tensor& labels, const Tensor& predictions, const ConfusionOptions& options = {});

// Scores from a confusion matrix. A ratio of 0 to 0 counts as 0.

/// The share of samples on the diagonal.
double accuracy(const Tensor& matrix);
/// Per class, as f64: the share of its predictions that were right.
Tensor precision(const Tensor& matrix);
/// Per class: the share of its samples that were found.
Tensor recall(const Tensor& matrix);
/// Per class: the harmonic mean of both.
Tensor f1(const Tensor& matrix);
/// The plain mean of `precision`, over the classes that occur as a label or as a prediction.
double macro_precision(const Tensor& matrix);
/// The same for `recall`.
double macro_recall(const Tensor& matrix);
/// The same for `f1`.
double macro_f1(const Tensor& matrix);

/// The matrix as text, with each class's scores. Without `names`, classes go by number.
std::string confusion_table(const Tensor& matrix, const std::vector<std::string>& names = {});
/// The matrix as an SVG heat map, shaded by each cell's share of its row. At most 1,000 classes.
std::string confusion_svg(const Tensor& matrix, const std::vector<std::string>& names = {});

}  // namespace reel::metrics
