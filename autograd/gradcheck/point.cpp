#include "point.hpp"

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "../../tensor/side_effects.hpp"
#include "../grad.hpp"
#include "../inspect/watch.hpp"
#include "../ops/creation.hpp"
#include "../ops/op.hpp"

namespace reel::detail::check {
namespace {

using std::abs;

double epsilon_of(DType dtype) { return dtype == DType::f32 ? FLT_EPSILON : DBL_EPSILON; }

/// Of the sizes that are finite and not zero; 0 if there are none. A sample is enough for a scale.
template <class At>
double median_size(std::size_t count, At at) {
  Values sizes;
  for (std::size_t i = 0; i < count; i += 1 + 2 * (count / 4096)) {
    if (const double size = abs(at(i)); size > 0 && size < kInfinity) sizes.push_back(size);
  }
  if (sizes.empty()) return 0;
  const auto middle = sizes.begin() + (std::ssize(sizes) - 1) / 2;
  std::nth_element(sizes.begin(), middle, sizes.end());
  return *middle;
}

/// A tensor with the dtype, device and order of axes of `model`.
Tensor like(const Tensor& model, double* values) {
  core::Array array = core::Array::like(model.array(), model.dtype());
  core::copy_into(array, core::Array::borrow(values, model.shape(), DType::f64));
  return Tensor(std::move(array));
}

Values flatten_floats(const Tensors& tensors) {
  Values flat;
  for (const Tensor& tensor : tensors) {
    if (!holds_floats(tensor)) continue;
    const Values values = tensor.to_vector<double>();
    flat.insert(flat.end(), values.begin(), values.end());
  }
  return flat;
}

std::string index_text(const Shape& shape, std::size_t element) {
  std::string text;
  for (int axis = shape.rank() - 1; axis >= 0; element /= shape[axis--]) {
    text.insert(0, core::text("{}{}", axis == 0 ? "[" : ", ", element % shape[axis]));
  }
  return shape.empty() ? text : text + "]";
}

const Part& part_at(const std::vector<Part>& parts, std::size_t element) {
  return *std::find_if(parts.begin(), parts.end(), [&](const Part& part) { return part.holds(element); });
}

/// While it lives, a module's tensors have the values and nodes of their stand-ins.
class Binding {
 public:
  Binding(const Problem& problem, const Tensors& leaves) {
    for (std::size_t i = 0; i < leaves.size(); ++i) {
      if (!problem.inputs[i].slot.defined()) continue;
      Tensor stand_in(leaves[i].array());
      stand_in.state().node = leaves[i].state().node;
      pairs_.emplace_back(&problem.inputs[i].slot.state(), std::move(stand_in));
    }
    exchange();
  }
  Binding(const Binding&) = delete;
  Binding& operator=(const Binding&) = delete;
  ~Binding() { exchange(); }

 private:
  void exchange() noexcept {
    for (auto& [own, stand_in] : pairs_) {
      tape::State& other = stand_in.state();
      std::swap(own->array, other.array);
      std::swap(own->node, other.node);
    }
  }
  std::vector<std::pair<tape::State*, Tensor>> pairs_;
};

}  // namespace

void Recording::on_forward(const tape::Op& op, std::span<const Tensor* const> inputs, const Tensor& result) {
  Trace::on_forward(op, inputs, result);
  if (tape::this_thread.grad_enabled || !holds_floats(result)) return;
  for (const Tensor* input : inputs) escaped = escaped || (input && input->defined() && input->requires_grad());
}

Sparse::Terms Sparse::terms(const Values& dense) const {
  long double sum = 0, squares = 0;  // Its range holds the square of any double.
  std::size_t count = 0;
  for (std::size_t i = 0; i < values.size(); ++i) {
    count += values[i] != 0 ? 1 : 0;
    if (const double term = values[i] * dense[first + i]; std::isfinite(term)) {
      sum += term;
      squares += 1.0L * term * term;
    } else if (values[i] != 0) {
      sum += term;
    }
  }
  return {static_cast<double>(sum), static_cast<double>(std::sqrt(squares)), count};
}

double random_signed(std::mt19937_64& random, double low, double high) {
  const uint64_t bits = random();
  const double sign = 1 - 2 * static_cast<int>(bits & 1);  // A branch would be mispredicted half of the time.
  return sign * (low + (high - low) * static_cast<double>(bits >> 11) * 0x1p-53);
}

Point::Point(const Problem& of, Values values) : problem(of), x(std::move(values)), epsilon(DBL_EPSILON) {
  const bool given = !x.empty();
  for (std::size_t i = 0; i < problem.inputs.size(); ++i) {
    const Tensor& value = problem.inputs[i].value;
    if (!problem.inputs[i].checked) continue;
    const Part& part = inputs.emplace_back(Part{i, scale.size(), static_cast<std::size_t>(value.numel())});
    if (!given) {
      const Values own = value.to_vector<double>();
      x.insert(x.end(), own.begin(), own.end());
    }
    const double median = median_size(part.size, [&](std::size_t j) { return x[part.first + j]; });
    for (std::size_t j = part.first; j < part.first + part.size; ++j) {
      scale.push_back(std::isfinite(x[j]) ? std::max(abs(x[j]), median > 0 ? median : 1) : 0);
    }
    epsilon = std::max(epsilon, epsilon_of(value.dtype()));
  }
  copies_.resize(problem.inputs.size());
  leaves_ = leaves_at({}, 0);
  results = call(leaves_, &trace);
  for (std::size_t i = 0, first = 0; i < results.size(); ++i) {
    if (!holds_floats(results[i])) continue;
    first += outputs.emplace_back(Part{i, first, static_cast<std::size_t>(results[i].numel())}).size;
    epsilon = std::max(epsilon, epsilon_of(results[i].dtype()));
  }
  y = flatten_floats(results);
  work = x.size() + y.size();
  find_precision();
}

// A kernel may compute in float behind an f64 result. Away from round inputs, its values give that away.
void Point::find_precision() {
  std::mt19937_64 random(problem.seed);
  tape::Trace nearby;
  change(random_direction(random, 0, x.size()), 1e-4, &nearby);
  for (std::size_t i = 0; i < trace.calls.size(); ++i) {
    Values values = trace.calls[i].result.to_vector<double>();
    double own = epsilon_of(trace.calls[i].result.dtype());
    if (nearby.calls.size() == trace.calls.size()) {
      const Values moved = nearby.calls[i].result.to_vector<double>();
      const auto is_float32 = [](double value) { return std::isnan(value) || static_cast<float>(value) == value; };
      const auto is_fraction = [](double value) { return std::isfinite(value) && value != std::floor(value); };
      if (moved != values && std::all_of(moved.begin(), moved.end(), is_float32) &&
          std::any_of(moved.begin(), moved.end(), is_fraction)) {
        own = FLT_EPSILON;
      }
    }
    for (double& value : values) value = value == 0 ? 0 : own * abs(value) + (own == FLT_EPSILON ? FLT_MIN : DBL_MIN);
    epsilon = std::max(epsilon, own);
    work += values.size();
    roundings_.push_back(std::move(values));
  }
}

Tensors Point::leaves_at(const Sparse& direction, double step) {
  Tensors leaves(copies_.size());
  for (const Part& part : inputs) {
    const Tensor& model = problem.inputs[part.index].value;
    const std::size_t from = std::max(part.first, direction.first);
    const std::size_t to = std::min(part.first + part.size, direction.first + direction.values.size());
    if (from < to) {
      const core::Array moved(model.shape(), DType::f64, core::cpu_backend());
      double* const out = moved.data<double>();
      std::copy(x.data() + part.first, x.data() + from, out);
      for (std::size_t j = from; j < to; ++j) out[j - part.first] = x[j] + step * direction.values[j - direction.first];
      std::copy(x.data() + to, x.data() + part.first + part.size, out + (to - part.first));
      const bool is_alike =
          model.dtype() == DType::f64 && model.device() == Device::cpu() && model.array().is_contiguous();
      leaves[part.index] = is_alike ? Tensor(moved) : like(model, out);
    } else if (Tensor& copy = copies_[part.index]; !copy.defined() || copy.array().storage().version != 0) {
      copy = like(model, x.data() + part.first);
    }
  }
  for (std::size_t i = 0; i < leaves.size(); ++i) {
    const Input& input = problem.inputs[i];
    if (!input.value.defined()) continue;
    if (!input.checked && (!copies_[i].defined() || copies_[i].array().storage().version != 0)) {
      copies_[i] = input.value.clone();
    }
    if (!leaves[i].defined()) leaves[i] = Tensor(copies_[i].array());
    if (input.checked) leaves[i].set_requires_grad(true);
  }
  return leaves;
}

Tensors Point::call(const Tensors& leaves, tape::Trace* into) const {
  const Binding binding(problem, leaves);
  std::vector<RandomState> draws;
  const core::Replay replay(draws, problem.seed);
  const core::NoSideEffects again;
  std::optional<tape::Watch> watch;
  if (into) watch.emplace(*into);
  return problem.function(leaves);
}

Values Point::change(const Sparse& direction, double step, tape::Trace* into) {
  Values moved;
  try {
    moved = flatten_floats(call(leaves_at(direction, step), into));
  } catch (const std::exception&) {
    moved.clear();  // The step has left the function's domain.
  }
  if (moved.size() != y.size()) moved.assign(y.size(), kNan);
  for (std::size_t i = 0; i < y.size(); ++i) moved[i] -= y[i];
  return moved;
}

Row Point::row(Sparse weights) {
  Values dense(y.size());
  std::copy(weights.values.begin(), weights.values.end(), dense.data() + weights.first);
  Tensors roots, targets;
  GradOptions options{.retain_graph = true, .create_graph = problem.create_graph, .allow_unused = true};
  for (const Part& part : outputs) {
    const bool weighted = part.first < weights.first + weights.values.size() && weights.first < part.first + part.size;
    if (!weighted || !results[part.index].requires_grad()) continue;
    roots.push_back(results[part.index]);
    options.grad_outputs.push_back(like(roots.back(), dense.data() + part.first));
  }
  for (const Part& part : inputs) targets.push_back(leaves_[part.index]);
  Tensors gradients;
  {
    const Binding binding(problem, leaves_);  // `recompute` reads the module again.
    tape::Trace pass;
    const tape::Watch watch(pass);
    gradients = grad(roots, targets, options);
    trace.steps = std::move(pass.steps);
  }

  Row row{.weights = std::move(weights), .gradient = {}, .reached = {}, .noise = 0, .rounding = 0, .typical = 0};
  row.gradient.reserve(x.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Values values = gradients[i].defined() ? gradients[i].to_vector<double>() : Values(inputs[i].size);
    row.gradient.insert(row.gradient.end(), values.begin(), values.end());
    row.reached.push_back(gradients[i].defined());
  }
  row.typical = median_size(x.size(), [&](std::size_t j) { return row.gradient[j] * scale[j]; });
  row.noise = row.rounding = epsilon * row.weights.norm_of_terms(y);
  for (const tape::Trace::Step& step : trace.steps) {
    const tape::Trace::Call* made = trace.call_of(step.node.get());
    if (!made) continue;
    const Values& errors = roundings_[made - trace.calls.data()];
    row.noise = std::hypot(row.noise, Sparse{0, step.grad.to_vector<double>()}.norm_of_terms(errors));
  }
  return row;
}

Sparse Point::random_weights(std::mt19937_64& random, std::size_t first, std::size_t size) const {
  Sparse weights{first, Values(size)};
  // Never 1, which a backward that ignores its gradient would get away with.
  for (std::size_t i = 0; i < size; ++i) {
    weights.values[i] = std::isfinite(y[first + i]) ? static_cast<float>(random_signed(random, 0.4, 0.9)) : 0;
  }
  return weights;
}

Sparse Point::random_direction(std::mt19937_64& random, std::size_t first, std::size_t size) const {
  Sparse direction{first, Values(size)};
  for (std::size_t i = 0; i < size; ++i) direction.values[i] = scale[first + i] * random_signed(random, 0.5, 1);
  return direction;
}

Claim Point::claim(const Sparse& direction, const Row& row, const Sparse::Terms& terms) const {
  const std::size_t count = direction.values.size(), moving = std::max<std::size_t>(1, terms.count);
  const double slope = terms.sum, norm = terms.norm;
  // Along a direction the tolerance is that of one element, so that a single wrong one shows.
  const double underflow = (epsilon < FLT_EPSILON ? DBL_MIN : FLT_MIN) * abs(direction.values[0]);
  const double tolerance = problem.tolerance * (norm / std::sqrt(moving) + row.typical / 100) + underflow;
  const double whole = problem.tolerance * std::max(abs(slope), norm) * (epsilon < FLT_EPSILON ? 0.01 : 1);
  const double reach = count == 1 ? abs(direction.values[0]) : 0;
  return {.slope = slope,
          .tolerance = tolerance,
          .enough = std::max(tolerance, whole),
          .noise = row.noise + epsilon * norm * (count == 1 ? abs(x[direction.first]) / scale[direction.first] : 1),
          .rounding = row.rounding,
          .faint = 2000 * epsilon * reach,
          .faint_in_float = 200 * FLT_EPSILON * reach};
}

Ladder Point::ladder(const Sparse& direction, std::span<const Row> rows, std::vector<Claim> claims) {
  Steps steps{
      .first = epsilon < FLT_EPSILON ? 1e-5 : 1e-2, .smallest = 16 * epsilon, .largest = 0.3, .hasty = problem.hasty};
  if (direction.values.size() == 1) {
    steps.smallest *= abs(x[direction.first]) / scale[direction.first];
    // A tiny input may still need steps of an ordinary size.
    steps.largest /= std::min(1.0, scale[direction.first]);
  }
  const auto weighted_change = [this, &direction, rows](double step) {
    const Values moved = change(direction, step);
    Values sums;
    for (const Row& row : rows) sums.push_back(row.weights.dot(moved));
    return sums;
  };
  return {weighted_change, std::move(claims), steps};
}

// An output that a large step leaves alone adds no rounding to a difference. So a large op in float, whose whole sum is
// too coarse, can be checked a few elements at a time.
void Point::drop_distant_noise(const Sparse& direction, std::span<const Row> rows, std::vector<Claim>& claims) {
  const Values ahead = change(direction, 0.3), behind = change(direction, -0.3);
  Values near = y;
  for (std::size_t i = 0; i < y.size(); ++i) {
    if (ahead[i] == 0 && behind[i] == 0) near[i] = 0;
  }
  for (std::size_t i = 0; i < rows.size(); ++i) {
    const double share = rows[i].weights.norm_of_terms(near) / rows[i].weights.norm_of_terms(y);
    if (!(share > 0)) continue;
    claims[i].noise -= (1 - share) * rows[i].noise;
    claims[i].rounding *= share;
  }
}

Ladder Point::ladder(const Sparse& direction, std::span<const Row> rows, double wanted) {
  std::vector<Claim> claims;
  double rounding = 0;
  for (const Row& row : rows) {
    const Sparse::Terms terms = direction.terms(row.gradient);
    // A backward that subtracts, as in 1 - p, rounds its small entries as coarsely as its large ones.
    if (claims.empty()) rounding = 30 * epsilon * terms.norm;
    Claim& made = claims.emplace_back(claim(direction, row, terms));
    made.tolerance += rounding;
    made.enough = std::min(made.enough + rounding, wanted);
  }
  if (epsilon >= FLT_EPSILON && trace.calls.size() == 1 && y.size() > kMostRows) {
    drop_distant_noise(direction, rows, claims);
  }
  return ladder(direction, rows, std::move(claims));
}

std::optional<Estimate> Point::measure(const Sparse& direction, const Row& row) {
  Claim none = claim(direction, row, direction.terms(row.gradient));
  none.slope = kNan;
  return ladder(direction, {&row, 1}, {none}).finish()[0].contrary;
}

double Point::slope_at(const Sparse& direction, const Row& row, double step) {
  const auto central = [&](double size) {
    return (row.weights.dot(change(direction, size)) - row.weights.dot(change(direction, -size))) / (2 * size);
  };
  return extrapolate(central(step * Ladder::kRatio), central(step));
}

const Part& Point::input_at(std::size_t element) const { return part_at(inputs, element); }

std::string Point::input_element(std::size_t element) const {
  const Part& part = input_at(element);
  const Input& input = problem.inputs[part.index];
  return input.label + index_text(input.value.shape(), element - part.first);
}

std::string Point::output_element(std::size_t element) const {
  const Part& part = part_at(outputs, element);
  return (results.size() == 1 ? "output" : core::text("output {}", part.index)) +
         index_text(results[part.index].shape(), element - part.first);
}

}  // namespace reel::detail::check
