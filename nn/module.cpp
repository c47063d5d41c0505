#include "module.hpp"

#include <cxxabi.h>

#include <algorithm>
#include <cstdlib>
#include <ostream>
#include <set>
#include <typeinfo>
#include <unordered_map>
#include <unordered_set>

#include "../autograd/compile/signature.hpp"
#include "../autograd/grad.hpp"
#include "../autograd/ops/elementwise.hpp"
#include "../autograd/tape/write.hpp"
#include "../tensor/fail.hpp"
#include "../tensor/program/recorder.hpp"
#include "lineage.hpp"

namespace reel::nn {

using namespace detail;

namespace {

using core::fail;

/// The innermost module in evaluation mode whose `operator()` this thread is in.
constinit thread_local const Module* evaluating = nullptr;

NamedTensors without_repeats(NamedTensors all) {
  std::unordered_set<const tape::State*> seen;
  std::erase_if(all, [&](const auto& entry) { return !seen.insert(&entry.second.state()).second; });
  return all;
}

std::string type_name(const std::type_info& type) {
  const std::unique_ptr<char, decltype(&std::free)> readable(
      abi::__cxa_demangle(type.name(), nullptr, nullptr, nullptr), &std::free);
  const std::string name = readable ? readable.get() : "Module";
  const std::size_t scope = name.rfind("::", name.find('<'));
  return scope == std::string::npos ? name : name.substr(scope + 2);
}

std::string with_commas(int64_t count) {
  std::string digits = std::to_string(count);
  for (auto place = std::ssize(digits) - 3; place > 0; place -= 3) digits.insert(place, 1, ',');
  return digits;
}

/// Converts everything first, so that running out of memory changes nothing.
template <class Convert>
void convert_all(const NamedTensors& tensors, Convert convert) {
  const NoGrad guard;
  Tensors converted;
  for (const auto& [name, tensor] : tensors) converted.push_back(convert(tensor));
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (!converted[i].is(tensors[i].second)) tape::replace_values(tensors[i].second, converted[i].array());
  }
}

}  // namespace

Module::Module() : lineage_(std::make_shared<Lineage>()) {}
// Not inline, since every file that includes reel would then compile the members' destructors.
Module::Module(Module&&) noexcept = default;
Module& Module::operator=(Module&&) & noexcept = default;
Module::~Module() = default;

const std::shared_ptr<Lineage>& Module::lineage() const {
  if (!lineage_)
    fail("{}: this module has been moved from. Use the reference that add() returned.", type_name(typeid(*this)));
  return lineage_;
}

void Module::take_name(const char* op, const std::string& name) {
  if (name.empty() || name.find('.') != std::string::npos)
    fail("{}: a name must not be empty or hold a dot: '{}'", op, name);
  if (!names_.insert(name).second) fail("{}: this module already has a '{}'", op, name);
}

/// A parameter's name follows its path, unless the user or another module that shares it has named it.
void Module::move_to_path(const std::string& prefix) {
  for (const auto& [name, tensor] : parameters_) {
    std::string& current = tensor.state().own_node()->need_extras().name;
    if (current == lineage()->prefix + name) current = prefix + name;
  }
  lineage()->prefix = prefix;
  for (const auto& [name, child] : children_) child->move_to_path(prefix + name + ".");
}

void Module::attach(Module& child, const std::string& name) {
  child.move_to_path(lineage()->prefix + name + ".");
  child.lineage_->parent = lineage_;
  child.lineage_->optimizers_before_it = lineage_->optimizers;
  lineage_->may_hide_members = !is_container_;
}

Module& Module::adopt(const std::string& name, std::unique_ptr<Module> child) {
  take_name("add", name);
  attach(*child, name);
  return *children_.emplace_back(name, std::move(child)).second;
}

Module& Module::replace_child(std::size_t i, std::unique_ptr<Module> child) {
  attach(*child, children_[i].first);
  return *(children_[i].second = std::move(child));
}

void Module::mark_as_container() { is_container_ = true; }

Tensor Module::parameter(const std::string& name, const Tensor& value) {
  if (!value.is_leaf()) fail("parameter: '{}' is the result of a recorded op. Register its detach().clone().", name);
  if (!tape::was_frozen(value)) value.set_requires_grad(true);
  take_name("parameter", name);
  mark_parameter(value, lineage(), name);
  if (value.name().empty()) value.state().own_node()->extras->name = lineage_->prefix + name;
  return parameters_.emplace_back(name, value).second;
}

Tensor Module::buffer(const std::string& name, const Tensor& value) {
  if (value.requires_grad()) fail("buffer: '{}' requires a gradient. Make it a parameter, or detach() it.", name);
  take_name("buffer", name);
  return Tensor(buffers_.emplace_back(name, value).second.handle().share_variable());
}

const Module* Module::exchange_evaluating(const Module* module) { return std::exchange(evaluating, module); }

void Module::require_reachable_mode(const char* kind) const {
  if (!evaluating || lineage()->has_mode || &lineage_->root() == &evaluating->lineage()->root()) return;
  const std::string& path = evaluating->lineage_->prefix;
  fail(
      "{}: it is training inside {}{}, whose eval() has not reached it.\n"
      "If it is a plain member, pass it to add(). If it should go on training, call its train().",
      kind, type_name(typeid(*evaluating)), path.empty() ? "" : core::text(" '{}'", path.substr(0, path.size() - 1)));
}

void Module::note_modal_result(const char* kind, const Tensor& result) const {
  const bool is_in_trained_model = !lineage()->root().optimizers.empty();
  if (!lineage_->has_mode && !is_in_trained_model && result.requires_grad()) mark_modal_result(result, lineage_, kind);
}

void Module::add_path_to(Error& error) const {
  if (!lineage_ || lineage_->prefix.empty()) return;
  const std::string& path = lineage_->prefix;
  error.add_place(core::text("In layer '{}' ({}).", path.substr(0, path.size() - 1), type_name(typeid(*this))));
}

void Module::throw_other_type(const Module& child, const std::type_info& wanted) {
  fail("at: that module is a {}, and not a {}", type_name(typeid(child)), type_name(wanted));
}

void Module::throw_skipped_forward(const std::type_info& base) const {
  fail(
      "{0}: operator() can only call the forward of {1}, which is not virtual, and would skip one that {0} defines.\n"
      "Declare it virtual in {1}, or call forward() by name.",
      type_name(typeid(*this)), type_name(base));
}

void Module::collect(NamedTensors& out, const std::string& prefix, bool with_buffers) const {
  for (const auto& [name, tensor] : parameters_) out.emplace_back(prefix + name, tensor);
  if (with_buffers) {
    for (const auto& [name, tensor] : buffers_) {
      if (tensor.defined()) out.emplace_back(prefix + name, tensor);
    }
  }
  for (const auto& [name, child] : children_) child->collect(out, prefix + name + ".", with_buffers);
}

NamedTensors Module::collect(bool with_buffers) const {
  NamedTensors all;
  collect(all, "", with_buffers);
  return all;
}

NamedTensors Module::named_parameters() const { return without_repeats(collect(false)); }

NamedTensors Module::named_buffers() const {
  NamedTensors named = buffers_;
  std::erase_if(named, [](const auto& entry) { return !entry.second.defined(); });
  for (const auto& [name, child] : children_) {
    for (const auto& [inner, tensor] : child->named_buffers()) named.emplace_back(name + "." + inner, tensor);
  }
  return without_repeats(std::move(named));
}

Tensors Module::parameters() const {
  Tensors tensors;
  for (auto& [name, tensor] : named_parameters()) tensors.push_back(std::move(tensor));
  return tensors;
}

std::vector<std::pair<std::string, Module*>> Module::named_modules() {
  std::vector<std::pair<std::string, Module*>> all{{"", this}};
  for (const auto& [name, child] : children_) {
    for (const auto& [inner, module] : child->named_modules())
      all.emplace_back(inner.empty() ? name : core::text("{}.{}", name, inner), module);
  }
  return all;
}

std::vector<std::pair<std::string, const Module*>> Module::named_modules() const {
  const auto all = const_cast<Module*>(this)->named_modules();
  return {all.begin(), all.end()};
}

void Module::set_requires_grad(bool wanted) const {
  for (const Tensor& parameter : parameters()) parameter.set_requires_grad(wanted);
}

void Module::zero_grad() const {
  for (const auto& [name, tensor] : parameters_) tensor.zero_grad();
  for (const auto& [name, child] : children_) child->zero_grad();
}

StateDict Module::state_dict() const {
  const NamedTensors all = collect(true);
  return core::cloned({all.begin(), all.end()});
}

std::vector<std::string> Module::load_state_dict(const StateDict& state, LoadOptions options) {
  core::Changes changes;
  std::vector<std::string> left_out = stage_load(core::as_saved(state), changes, options);
  changes.commit();
  return left_out;
}

std::vector<std::string> Module::stage_load(const core::SavedState& state, core::Changes& changes,
                                            LoadOptions options) const {
  const NoGrad guard;
  const NamedTensors own = collect(true);
  std::string problems;
  std::set<std::string> left_out;
  const auto leave_out = [&](const std::string& name, const std::string& problem) {
    if (left_out.insert(name).second && options.strict) problems += problem;
  };
  std::unordered_set<std::string> names;
  std::unordered_map<const tape::State*, const core::SavedState::value_type*> sources;
  for (const auto& [name, tensor] : own) {
    names.insert(name);
    const auto found = state.find(name);
    if (found == state.end()) continue;
    const core::SavedTensor& value = found->second;
    if (value.shape != tensor.shape()) {
      leave_out(name, core::text("\n  misshapen: '{}' is {}, expected {}", name, value.shape, tensor.shape()));
      continue;
    }
    const auto& [first_name, first] = *sources.emplace(&tensor.state(), &*found).first->second;
    if (first_name == name) continue;
    const Tensor a(value.read()), b = Tensor(first.read()).to(a.device());
    if (((a == b) | (isnan(a) & isnan(b))).all().item<bool>()) continue;
    problems += core::text("\n  conflicting: '{}' and '{}' are one shared tensor, but differ", first_name, name);
  }
  for (const auto& [name, tensor] : own) {
    if (!sources.contains(&tensor.state())) leave_out(name, core::text("\n  missing: '{}'", name));
  }
  for (const auto& [name, tensor] : state) {
    if (!names.contains(name)) leave_out(name, core::text("\n  unexpected: '{}'", name));
  }
  if (!problems.empty()) fail("load_state_dict: the state does not fit the module, so nothing was loaded:{}", problems);

  for (const auto& [name, tensor] : without_repeats(own)) {
    const auto source = sources.find(&tensor.state());
    if (source == sources.end()) continue;
    const tape::Write checked("load_state_dict", {&tensor});
    source->second->second.stage(tensor.array(), changes);
  }
  return {left_out.begin(), left_out.end()};
}

void Module::train(bool training) {
  lineage()->training = training_ = training;
  lineage_->has_mode = true;
  for (const auto& [name, child] : children_) child->train(training);
}

bool Module::is_training() const {
  // It may be a plain member or a global, which a compiled function's arguments do not show.
  if (program::recorder) program::recorder->note_flag({lineage(), &lineage_->training});
  return training_;
}

void Module::to(Device device) {
  core::backend_of(device);  // Throws if it is missing, even for a module without tensors.
  convert_all(without_repeats(collect(true)), [&](const Tensor& x) { return x.to(device); });
}

void Module::to(DType dtype) {
  if (!is_float(dtype)) fail("to: a module's parameters must be f32 or f64, got {}", dtype);
  convert_all(without_repeats(collect(true)), [&](const Tensor& x) { return is_float(x.dtype()) ? x.to(dtype) : x; });
}

void Module::add_to(program::Signature& signature) const {
  signature.add_identity(lineage());
  if (!training_) signature.add_word(1);
  for (const auto& [name, tensor] : parameters_) signature.add_parameter(tensor);
  for (const auto& [name, tensor] : buffers_) signature.add_variable(tensor);
  for (const auto& [name, child] : children_) child->add_to(signature);
}

void Module::print(std::ostream& out, int depth) const {
  int64_t count = 0, frozen = 0;
  for (const auto& [name, tensor] : without_repeats(collect(false))) {
    count += tensor.numel();
    frozen += tensor.requires_grad() ? 0 : tensor.numel();
  }
  out << type_name(typeid(*this));
  if (const std::string settings = describe(); !settings.empty()) out << '(' << settings << ')';
  if (count > 0) out << "  " << with_commas(count) << (count == 1 ? " parameter" : " parameters");
  if (frozen > 0) out << ", " << with_commas(frozen) << " frozen";
  for (const auto& [name, child] : children_) {
    out << '\n' << std::string(std::size_t{2} * (depth + 1), ' ') << name << ": ";
    child->print(out, depth + 1);
  }
}

std::ostream& operator<<(std::ostream& out, const Module& module) {
  module.print(out, 0);
  return out;
}

}  // namespace reel::nn
