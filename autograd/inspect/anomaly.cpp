#include "../../tensor/fail.hpp"
#include "../ops/elementwise.hpp"
#include "inspect.hpp"
#include "watch.hpp"

namespace reel {

using namespace detail;

namespace {

/// In order of severity.
enum class Health { finite, infinite, nan };

Health health_of(const Tensor& x) {
  if (!x.defined() || !is_float(x.dtype())) return Health::finite;
  const Tensor values(x.array());
  if (isfinite(values).all().item<bool>()) return Health::finite;
  return isnan(values).any().item<bool>() ? Health::nan : Health::infinite;
}

/// An infinity may be meant, as in a mask, so only a new one counts.
bool is_anomaly(Health made, Health given) { return made == Health::nan || made > given; }

const char* to_text(Health health) { return health == Health::nan ? "NaN" : "an infinity"; }

std::string quoted_name(const tape::Node* node) {
  return node && node->extras && !node->extras->name.empty() ? core::text(" '{}'", node->extras->name) : "";
}

/// "(2, 3) 'x' from -1 to 4".
std::string summary(const Tensor& x) {
  std::string head = to_string(x.shape()) + quoted_name(x.state().node.get());
  if (x.numel() == 0) return head;
  if (health_of(x) == Health::nan) return head + " holds NaN already";
  const Tensor values = Tensor(x.array()).to(DType::f64);
  return core::text("{} from {:g} to {:g}", head, values.min().item(), values.max().item());
}

}  // namespace

struct DetectAnomaly::State : tape::Observer {
  tape::Watch watch{*this};

  void on_forward(const tape::Op& op, std::span<const Tensor* const> inputs, const Tensor& result) override {
    const Health made = health_of(result);
    if (made == Health::finite) return;
    Health given = Health::finite;
    std::string details;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      // The target of a write no longer has the values that went in.
      if (!inputs[i] || !inputs[i]->defined() || inputs[i]->is(result)) continue;
      given = std::max(given, health_of(*inputs[i]));
      details += core::text("\n  input {}: {}", i, summary(*inputs[i]));
    }
    if (!is_anomaly(made, given)) return;
    core::fail("{}: its result of shape {} holds {}{}", op.name, result.shape(), to_text(made), details);
  }

  void on_backward(tape::Node& node, const Tensor& grad, std::span<const Tensor> given) override {
    for (std::size_t i = 0; i < given.size(); ++i) {
      const Health made = health_of(given[i]);
      if (made == Health::finite || !is_anomaly(made, health_of(grad))) continue;
      core::fail("{}: its backward gave {} to input {}{} of shape {}\n  the gradient of its result{}: {}",
                 node.op->name, to_text(made), i, quoted_name(node.edges()[i].get()), given[i].shape(),
                 quoted_name(&node), summary(grad));
    }
  }
};

DetectAnomaly::DetectAnomaly() : state_(std::make_unique<State>()) {}
DetectAnomaly::~DetectAnomaly() = default;

}  // namespace reel
