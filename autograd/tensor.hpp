#pragma once

#include <cstdint>
#include <functional>
#include <iosfwd>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "../tensor/array.hpp"
#include "../tensor/error.hpp"
#include "handle.hpp"
#include "tensor_allocator.hpp"

namespace reel {

class Tensor;
class TensorOrNumber;
struct Topk;
using Tensors = std::vector<Tensor>;
/// Tensors by name: a model's weights, or the contents of a file.
using StateDict = std::map<std::string, Tensor>;

namespace detail {
struct Index;
class Indexed;
}  // namespace detail

namespace detail::tape {
template <class T>
class OwningSpan;
struct Hook {
  std::function<Tensor(const Tensor&)> call;
  bool removed = false;
};
}  // namespace detail::tape

/// A hook stays when its handle goes.
class HookHandle {
 public:
  /// Stops the hook from being called.
  void remove() const {
    if (const auto hook = hook_.lock()) hook->removed = true;
  }

 private:
  friend class Tensor;
  std::weak_ptr<detail::tape::Hook> hook_;
};

struct BackwardOptions {
  /// Keeps what the graph saved, for another backward pass.
  bool retain_graph = false;
};

struct ClampOptions {
  std::optional<detail::core::Number> min = {};
  std::optional<detail::core::Number> max = {};
};

struct NanToNumOptions {
  double nan = 0;
  std::optional<double> posinf = {};
  std::optional<double> neginf = {};
};

struct VarianceOptions {
  /// The divisor is the count less this.
  int64_t correction = 1;
};

/// A shared handle to an array and its place on the tape. Copies are the same tensor; `clone` makes a new one.
class Tensor {
 public:
  /// An absent tensor.
  Tensor() = default;
  /// A tensor over `array`, with no history.
  explicit Tensor(detail::core::Array&& array);
  explicit Tensor(const detail::core::Array& array) : Tensor(detail::core::Array(array)) {}
  /// Another handle on a tensor, for the library's own use.
  explicit Tensor(detail::tape::Handle handle) : state_(std::move(handle)) {}
  Tensor(const Tensor&) = default;
  Tensor(Tensor&&) noexcept = default;
  // Only for variables: `w.grad() = z` would rebind a temporary and write nothing.
  Tensor& operator=(const Tensor&) & = default;
  Tensor& operator=(Tensor&&) & noexcept = default;
  ~Tensor() = default;
  /// Exchanges the tensors of two handles. A buffer's handle stays linked to its module.
  friend void swap(Tensor& a, Tensor& b) noexcept {
    const Tensor first = a;
    a = b;
    b = first;
  }

  /// False for an absent tensor, on which all else throws.
  bool defined() const { return state_.get() != nullptr; }
  /// Whether both handles are one tensor.
  bool is(const Tensor& other) const { return state_.get() == other.state_.get(); }

  /// The size of each axis.
  const Shape& shape() const& { return state("shape").array.shape(); }
  Shape shape() const&& { return state("shape").array.shape(); }
  /// The size of one axis.
  int64_t size(Axis axis) const;
  /// The number of axes.
  int ndim() const { return state("ndim").array.rank(); }
  /// The number of elements.
  int64_t numel() const { return state("numel").array.count(); }
  /// The type of the elements.
  DType dtype() const { return state("dtype").array.dtype(); }
  /// Where they are.
  Device device() const { return detail::core::device_of(state("device").array.backend()); }
  /// Whether it is row-major with no gaps, as `data` needs.
  bool is_contiguous() const { return state("is_contiguous").array.is_contiguous(); }

  /// The only element, converted to T.
  template <class T = double>
  T item() const {
    return only_element().as<T>();
  }
  /// All elements in row-major order, converted to T.
  template <class T>
  std::vector<T> to_vector() const;
  /// The elements of a contiguous CPU tensor that stores T. They last as long as the tensor.
  template <Element T>
  std::span<const T> data() const& {
    return {static_cast<const T*>(host_data("data", dtype_of<T>, false)), static_cast<std::size_t>(numel())};
  }
  /// The same, to write. From then on, an op that needs these elements for its backward saves a copy.
  template <Element T>
  std::span<T> mutable_data() const& {
    return {static_cast<T*>(host_data("mutable_data", dtype_of<T>, true)), static_cast<std::size_t>(numel())};
  }
  /// Of a temporary, both give a range that keeps the tensor alive.
  template <Element T>
  detail::tape::OwningSpan<const T> data() const&& {
    return {data<T>(), *this};
  }
  template <Element T>
  detail::tape::OwningSpan<T> mutable_data() const&& {
    return {mutable_data<T>(), *this};
  }

  /// A converted copy, or this tensor if nothing changes.
  [[nodiscard]] Tensor to(DType wanted) const;
  [[nodiscard]] Tensor to(Device wanted) const;
  /// The same elements, with no history.
  [[nodiscard]] Tensor detach() const;
  /// A contiguous copy, through which gradients flow.
  [[nodiscard]] Tensor clone() const;

  /// Whether ops on it are recorded: it is a leaf that collects a gradient, or comes from one.
  bool requires_grad() const;
  /// Makes a tensor with no history a leaf that collects a gradient, or freezes such a leaf.
  Tensor set_requires_grad(bool wanted = true) const;
  /// Whether no recorded op made it.
  bool is_leaf() const;
  /// The gradient collected so far; absent if there is none.
  Tensor grad() const;
  /// Drops the collected gradient.
  void zero_grad() const;
  /// Adds this scalar's gradient to the `grad` of each leaf that it depends on.
  void backward(BackwardOptions options = {}) const;
  /// The same for any shape, starting from `gradient`.
  void backward(const Tensor& gradient, BackwardOptions options = {}) const;

  /// Makes `grad` work for a tensor that is no leaf.
  void retain_grad() const;
  /// Calls `hook` with this tensor's whole gradient in each backward pass. A hook that returns a tensor replaces it.
  template <std::invocable<const Tensor&> Hook>
  HookHandle register_hook(Hook hook) const;
  /// A name for the views of the tape and for error messages. Data may have one too.
  Tensor set_name(const std::string& name) const;
  /// That name, or empty.
  std::string name() const;

  // Writes. Gradients stay right, also through views. A backward that needs an overwritten element throws.

  /// Sets every element.
  Tensor fill_(detail::core::Number value) const;
  /// Sets every element to 0.
  Tensor zero_() const { return fill_(0); }
  /// Broadcasts and converts `source`, which may be on another device.
  Tensor copy_(const Tensor& source) const;
  /// Adds `other`, which must broadcast to this shape.
  Tensor operator+=(TensorOrNumber other) const;
  /// Subtracts it.
  Tensor operator-=(TensorOrNumber other) const;
  /// Multiplies by it.
  Tensor operator*=(TensorOrNumber other) const;
  /// Divides by it.
  Tensor operator/=(TensorOrNumber other) const;

  /// Integers and ranges give a view, and index tensors and masks a copy. The result can be assigned to: `x(0, 1) = 2`.
  template <std::convertible_to<detail::Index>... Entries>
  detail::Indexed operator()(const Entries&... subscript) const;
  /// The same for one entry.
  inline detail::Indexed operator[](const detail::Index& index) const;

  // The functions of ops/, as members.
  [[nodiscard]] Tensor abs() const;
  [[nodiscard]] Tensor square() const;
  [[nodiscard]] Tensor floor() const;
  [[nodiscard]] Tensor ceil() const;
  [[nodiscard]] Tensor round() const;
  [[nodiscard]] Tensor sign() const;
  [[nodiscard]] Tensor exp() const;
  [[nodiscard]] Tensor expm1() const;
  [[nodiscard]] Tensor log() const;
  [[nodiscard]] Tensor log1p() const;
  [[nodiscard]] Tensor log2() const;
  [[nodiscard]] Tensor log10() const;
  [[nodiscard]] Tensor lgamma() const;
  [[nodiscard]] Tensor sqrt() const;
  [[nodiscard]] Tensor rsqrt() const;
  [[nodiscard]] Tensor sin() const;
  [[nodiscard]] Tensor cos() const;
  [[nodiscard]] Tensor tan() const;
  [[nodiscard]] Tensor asin() const;
  [[nodiscard]] Tensor acos() const;
  [[nodiscard]] Tensor atan() const;
  [[nodiscard]] Tensor sinh() const;
  [[nodiscard]] Tensor cosh() const;
  [[nodiscard]] Tensor tanh() const;
  [[nodiscard]] Tensor erf() const;
  [[nodiscard]] Tensor erfc() const;
  [[nodiscard]] Tensor isnan() const;
  [[nodiscard]] Tensor isinf() const;
  [[nodiscard]] Tensor isfinite() const;
  [[nodiscard]] Tensor pow(TensorOrNumber other) const;
  [[nodiscard]] Tensor atan2(TensorOrNumber other) const;
  [[nodiscard]] Tensor logaddexp(TensorOrNumber other) const;
  [[nodiscard]] Tensor remainder(TensorOrNumber other) const;
  [[nodiscard]] Tensor maximum(TensorOrNumber other) const;
  [[nodiscard]] Tensor minimum(TensorOrNumber other) const;
  [[nodiscard]] Tensor clamp(TensorOrNumber low, TensorOrNumber high) const;
  [[nodiscard]] Tensor clamp(const ClampOptions& bounds) const;
  [[nodiscard]] Tensor lerp(TensorOrNumber end, TensorOrNumber weight) const;
  [[nodiscard]] Tensor nan_to_num(const NanToNumOptions& options = {}) const;
  [[nodiscard]] Tensor masked_fill(const Tensor& condition, detail::core::Number value) const;
  [[nodiscard]] Tensor matmul(const Tensor& other) const;
  /// A view with the axes in reverse order: the transpose of a matrix.
  [[nodiscard]] Tensor T() const;
  Tensor sum(const Axes& axes = {}, bool keepdim = false) const;
  Tensor mean(const Axes& axes = {}, bool keepdim = false) const;
  Tensor max(const Axes& axes = {}, bool keepdim = false) const;
  Tensor min(const Axes& axes = {}, bool keepdim = false) const;
  Tensor prod(const Axes& axes = {}, bool keepdim = false) const;
  Tensor var(const Axes& axes = {}, bool keepdim = false, VarianceOptions options = {}) const;
  Tensor stddev(const Axes& axes = {}, bool keepdim = false, VarianceOptions options = {}) const;
  Tensor logsumexp(const Axes& axes = {}, bool keepdim = false) const;
  Tensor norm(const Axes& axes = {}, bool keepdim = false) const;
  Tensor argmax(const Axes& axes = {}, bool keepdim = false) const;
  Tensor argmin(const Axes& axes = {}, bool keepdim = false) const;
  Tensor any(const Axes& axes = {}, bool keepdim = false) const;
  Tensor all(const Axes& axes = {}, bool keepdim = false) const;
  Tensor cumsum(Axis axis) const;
  Tensor cumprod(Axis axis) const;
  Tensor softmax(Axis axis = -1) const;
  Tensor log_softmax(Axis axis = -1) const;
  Tensor argsort(Axis axis = -1, bool descending = false) const;
  Tensor gather(Axis axis, const Tensor& index) const;
  Tensor index_select(Axis axis, const Tensor& index) const;
  Topk topk(int64_t k, Axis axis = -1, bool largest = true) const;
  [[nodiscard]] Tensor reshape(const Shape& shape) const;
  [[nodiscard]] Tensor transpose(Axis a, Axis b) const;
  [[nodiscard]] Tensor permute(const Axes& order) const;
  [[nodiscard]] Tensor slice(Axis axis, int64_t start, int64_t stop, int64_t step = 1) const;
  [[nodiscard]] Tensor flatten(Axis first = 0, Axis last = -1) const;
  [[nodiscard]] Tensor squeeze(const Axes& axes = {}) const;
  [[nodiscard]] Tensor unsqueeze(Axis axis) const;
  [[nodiscard]] Tensor expand(const Shape& shape) const;
  [[nodiscard]] Tensor contiguous() const;
  [[nodiscard]] Tensors split(int64_t size, Axis axis = 0) const;
  [[nodiscard]] Tensors split(const std::vector<int64_t>& sizes, Axis axis = 0) const;
  [[nodiscard]] Tensor pad(const std::vector<int64_t>& amounts, detail::core::Number value = 0) const;
  [[nodiscard]] Tensor tril(int64_t diagonal = 0) const;
  [[nodiscard]] Tensor triu(int64_t diagonal = 0) const;

  /// The elements, for the library's own ops.
  const detail::core::Array& array() const&;
  detail::core::Array array() const&& { return array(); }
  /// The place on the tape, for the library's own ops.
  detail::tape::State& state(const char* accessor = "Tensor") const {
    detail::tape::State* state = state_.get();
    if (!state) detail::tape::throw_absent(state_, accessor);
    return *state;
  }
  /// The pointer to that, for the library's own use.
  detail::tape::Handle& handle() { return state_; }

 private:
  detail::core::Number only_element() const;
  void* host_data(const char* op, DType wanted, bool writes) const;
  HookHandle add_hook(std::function<Tensor(const Tensor&)> hook) const;
  void copy_to_host(void* out, DType dtype) const;

  detail::tape::Handle state_;
};

/// The values and, unless it is a scalar, the dtype and shape.
std::ostream& operator<<(std::ostream& out, const Tensor& x);

struct Topk {
  Tensor values;
  Tensor indices;
};

/// A tensor argument that knows whether it is a temporary, whose buffer the op may then take for its result.
class TensorArg {
 public:
  TensorArg(const Tensor& tensor) : tensor_(&tensor), temporary_(false) {}
  TensorArg(Tensor&& tensor) : tensor_(&tensor), temporary_(true) {}
  const Tensor& operator*() const { return *tensor_; }
  const Tensor* operator->() const { return tensor_; }
  bool temporary() const { return temporary_; }

 private:
  const Tensor* tensor_;
  bool temporary_;
};

/// An argument that may also be a plain number.
class TensorOrNumber {
 public:
  TensorOrNumber(TensorArg x) : tensor_(&*x), temporary_(x.temporary()) {}
  TensorOrNumber(const Tensor& x) : tensor_(&x), temporary_(false) {}
  TensorOrNumber(Tensor&& x) : tensor_(&x), temporary_(true) {}
  template <class T>
    requires std::is_arithmetic_v<T> || std::is_same_v<T, detail::core::Number>
  TensorOrNumber(T number) : tensor_(nullptr), temporary_(false), number_(number) {}

  /// Null for a number.
  const Tensor* tensor() const { return tensor_; }
  bool temporary() const { return temporary_; }
  const detail::core::Number& number() const { return number_; }

 private:
  const Tensor* tensor_;
  bool temporary_;
  detail::core::Number number_{};
};

namespace detail::tape {

/// The elements of a temporary tensor, which it keeps alive. It acts as a span, but only a named one converts to
/// std::span: that of a temporary would dangle.
template <class T>
class OwningSpan {
 public:
  OwningSpan(std::span<T> elements, Tensor owner) : elements_(elements), owner_(std::move(owner)) {}

  T* data() const { return elements_.data(); }
  std::size_t size() const { return elements_.size(); }
  std::size_t size_bytes() const { return elements_.size_bytes(); }
  bool empty() const { return elements_.empty(); }
  T& operator[](std::size_t i) const { return elements_[i]; }
  T& front() const { return elements_.front(); }
  T& back() const { return elements_.back(); }
  // Reversed twice, they act as pointers without being contiguous iterators, from which std::span would construct.
  auto begin() const { return std::make_reverse_iterator(elements_.rend()); }
  auto end() const { return std::make_reverse_iterator(elements_.rbegin()); }

  template <class U>
    requires std::is_convertible_v<std::span<T>, std::span<U>>
  operator std::span<U>() const& {
    return elements_;
  }
  template <class U>
  operator std::span<U>() const&& = delete;

 private:
  std::span<T> elements_;
  Tensor owner_;
};

}  // namespace detail::tape

inline const detail::core::Array& Tensor::array() const& { return state().array; }
inline bool Tensor::requires_grad() const { return state("requires_grad").current_node() != nullptr; }

template <std::invocable<const Tensor&> Hook>
HookHandle Tensor::register_hook(Hook hook) const {
  return add_hook([hook = std::move(hook)](const Tensor& gradient) mutable -> Tensor {
    if constexpr (std::is_void_v<decltype(hook(gradient))>) {
      hook(gradient);
      return {};
    } else {
      return hook(gradient);
    }
  });
}

template <class T>
std::vector<T> Tensor::to_vector() const {
  // Other types, such as size_t, go through the widest of their kind; so does bool, whose vector is packed.
  using Wide = std::conditional_t<std::is_integral_v<T>, int64_t, double>;
  using Stored = std::conditional_t<std::is_same_v<T, bool>, uint8_t, std::conditional_t<Element<T>, T, Wide>>;
  std::vector<Stored> values;
  state("to_vector");
  detail::core::report_memory("to_vector", [&] { values.resize(numel()); });
  copy_to_host(values.data(), std::is_same_v<T, bool> ? DType::boolean : dtype_of<Stored>);
  if constexpr (std::is_same_v<T, Stored>) {
    return values;
  } else {
    return detail::core::report_memory("to_vector", [&] { return std::vector<T>(values.begin(), values.end()); });
  }
}

}  // namespace reel

// The standard versions move out of their first argument, which would carry a buffer's link to its module away.
namespace std {

template <class = void>
void swap(reel::Tensor& a, reel::Tensor& b) noexcept {
  swap(a, b);  // The friend of Tensor, which wins over a template.
}

template <class Next = reel::Tensor>
reel::Tensor exchange(reel::Tensor& handle, Next&& next) {
  reel::Tensor old = handle;
  handle = static_cast<const reel::Tensor&>(next);
  return old;
}

}  // namespace std
