// einsum as permutes and batched matrix products.

#include <algorithm>
#include <array>
#include <string>

#include "elementwise.hpp"
#include "op.hpp"
#include "products.hpp"
#include "shape.hpp"

namespace reel {

using namespace detail;

namespace {

using core::fail;

/// A tensor with a label for each axis. Those of an ellipsis are digits, which count from its last axis.
struct Term {
  Tensor values;
  std::string labels;
};

bool has(std::string_view labels, char label) { return labels.find(label) != std::string_view::npos; }

std::string ellipsis_labels(int count) {
  std::string labels;
  while (count > 0) labels += static_cast<char>('0' + --count);
  return labels;
}

class Contraction {
 public:
  Contraction(std::string_view equation, const Tensors& operands) : equation_(equation) {
    sizes_.fill(1);
    std::string text(equation);
    std::erase(text, ' ');
    const std::size_t arrow = text.find("->");
    const std::string inputs = text.substr(0, arrow);
    if (const std::size_t count = std::ranges::count(inputs, ',') + 1; count != operands.size()) {
      refuse(core::text("has {} operands, but {} were given", count, operands.size()));
    }
    std::string seen;
    for (std::size_t start = 0; const Tensor& operand : operands) {
      const std::size_t end = std::min(inputs.find(',', start), inputs.size());
      seen += add_term(inputs.substr(start, end - start), operand);
      start = end + 1;
    }
    if (arrow != std::string::npos) {
      output_ = expanded(text.substr(arrow + 2), ellipsis_rank_);
    } else {
      output_ = ellipsis_labels(ellipsis_rank_);
      for (char label = 'A'; label <= 'z'; ++label) output_.append(std::ranges::count(seen, label) == 1 ? 1 : 0, label);
    }
    for (const char label : output_) {
      if (!has(seen, label) || std::ranges::count(output_, label) > 1) {
        refuse(core::text("has '{}' in its result twice, or in no operand", label));
      }
    }
  }

  Tensor run() {
    for (std::size_t i = 0; i < terms_.size(); ++i) sum_out_unused(i);
    while (terms_.size() > 1) {
      const auto [first, second] = best_pair();
      terms_[first] = product(first, second);
      terms_.erase(terms_.begin() + static_cast<std::ptrdiff_t>(second));
    }
    return in_order(terms_[0], output_);
  }

 private:
  [[noreturn]] void refuse(const std::string& fault) const { fail("einsum: '{}' {}", equation_, fault); }

  std::string expanded(std::string labels, int ellipsis_rank) const {
    const std::size_t dots = labels.find("...");
    if (dots != std::string::npos) labels.erase(dots, 3);
    for (const char label : labels) {
      if ((label | 32) < 'a' || (label | 32) > 'z')
        refuse("may hold only letters, commas, one -> and an ... per operand");
    }
    return dots == std::string::npos ? labels : labels.insert(dots, ellipsis_labels(ellipsis_rank));
  }

  std::string add_term(const std::string& given, Tensor values) {
    const int spare = std::max(0, values.ndim() - static_cast<int>(expanded(given, 0).size()));
    const std::string all = expanded(given, spare);
    if (std::ssize(all) != values.ndim())
      refuse(core::text("gives '{}' to an operand of shape {}", given, values.shape()));
    ellipsis_rank_ = std::max(ellipsis_rank_, spare);
    for (int axis = 0; axis < values.ndim(); ++axis) {
      int64_t& size = sizes_[static_cast<unsigned char>(all[axis])];
      const int64_t own = values.shape()[axis];
      if ((size != 1 && own != 1 && own != size) || own != values.shape()[all.find(all[axis])]) {
        refuse(core::text("has sizes that differ for axis {} of operand {}, of shape {}", axis, terms_.size(),
                          values.shape()));
      }
      size = own == 1 ? size : own;
    }
    // A label that one operand repeats takes its diagonal.
    std::string labels = all;
    for (const char label : all) {
      const std::size_t first = labels.find(label), last = labels.rfind(label);
      if (first == last) continue;
      values = diagonal(values, 0, first, last);
      labels.erase(last, 1).erase(first, 1) += label;
    }
    terms_.push_back({std::move(values), labels});
    return all;
  }

  /// Whether the result, or a term other than these two, has the label.
  bool is_needed(char label, std::size_t first, std::size_t second) const {
    for (std::size_t i = 0; i < terms_.size(); ++i) {
      if (i != first && i != second && has(terms_[i].labels, label)) return true;
    }
    return has(output_, label);
  }

  void sum_out_unused(std::size_t i) {
    auto& [values, labels] = terms_[i];
    Axes unused;
    for (int axis = 0; axis < values.ndim(); ++axis) {
      if (!is_needed(labels[axis], i, i)) unused.push_back(axis);
    }
    if (!unused.empty()) values = values.sum(unused);
    for (int k = unused.rank() - 1; k >= 0; --k) labels.erase(unused[k], 1);
  }

  Shape shape_of(std::string_view labels) const {
    Shape shape;
    for (const char label : labels) shape.push_back(sizes_[static_cast<unsigned char>(label)]);
    return shape;
  }
  int64_t count_of(std::string_view labels) const { return core::checked_count("einsum", shape_of(labels)); }

  /// The two whose product is smallest.
  std::pair<std::size_t, std::size_t> best_pair() const {
    std::pair<std::size_t, std::size_t> best{0, 1};
    double least = HUGE_VAL;
    for (std::size_t second = 1; second < terms_.size(); ++second) {
      for (std::size_t first = 0; first < second; ++first) {
        const std::string both = terms_[first].labels + terms_[second].labels;
        double count = 1;
        for (std::size_t k = 0; k < both.size(); ++k) {
          if (both.find(both[k]) == k && is_needed(both[k], first, second))
            count *= static_cast<double>(count_of({&both[k], 1}));
        }
        if (count < least) least = count, best = {first, second};
      }
    }
    return best;
  }

  Tensor in_order(const Term& term, const std::string& labels) const {
    Axes order;
    for (const char label : labels) order.push_back(static_cast<int64_t>(term.labels.find(label)));
    const Tensor ordered = labels == term.labels ? term.values : permute(term.values, order);
    return ordered.shape() == shape_of(labels) ? ordered : expand(ordered, shape_of(labels));
  }

  Term product(std::size_t first, std::size_t second) const {
    const Term &a = terms_[first], &b = terms_[second];
    std::string batch, rows, summed, columns;
    for (const char label : a.labels)
      (!has(b.labels, label) ? rows : is_needed(label, first, second) ? batch : summed) += label;
    for (const char label : b.labels) columns.append(has(a.labels, label) ? 0 : 1, label);
    const auto matrices = [&](const Term& term, const std::string& down, const std::string& across) {
      return reshape(in_order(term, batch + down + across), {count_of(batch), count_of(down), count_of(across)});
    };
    const Tensor left = matrices(a, rows, summed), right = matrices(b, summed, columns);
    const std::string labels = batch + rows + columns;
    return {reshape(summed.empty() ? left * right : matmul(left, right), shape_of(labels)), labels};
  }

  std::string_view equation_;
  tape::PooledVector<Term> terms_;
  std::string output_;
  std::array<int64_t, 256> sizes_{};  ///< By label. An axis of size 1 broadcasts.
  int ellipsis_rank_ = 0;
};

}  // namespace

Tensor einsum(std::string_view equation, const Tensors& operands) { return Contraction(equation, operands).run(); }

}  // namespace reel
