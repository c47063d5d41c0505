#pragma once

// What a compiled function's program depends on, gathered from the arguments of each call.

#include <bit>
#include <iterator>
#include <memory>
#include <type_traits>
#include <vector>

#include "../tensor.hpp"

namespace reel::detail::program {

/// std::ranges::range without <ranges>, which is slow to compile.
template <class T>
concept Iterable = requires(T& x) { std::ranges::begin(x), std::ranges::end(x); };

class Signature {
 public:
  /// Starts anew. `keeps_owners` is for a call that is recorded.
  void reset(bool keeps_owners);

  /// A module or an optimizer adds its parts in a member `add_to(Signature&)`.
  template <class T>
  void add(const T& argument) {
    if constexpr (std::derived_from<T, Tensor>) {
      add_input(argument);
    } else if constexpr (std::is_floating_point_v<T>) {
      add_word(std::bit_cast<uint64_t>(static_cast<double>(argument)));
    } else if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) {
      add_word(static_cast<uint64_t>(argument));
    } else if constexpr (requires { argument.add_to(*this); }) {
      argument.add_to(*this);
    } else if constexpr (Iterable<T>) {
      for (const auto& entry : argument) add(entry);
      add_word(std::ranges::distance(argument));
    } else {
      static_assert(Iterable<T>,
                    "a compiled function's arguments must be tensors, modules, optimizers such as SGD and Adam, plain "
                    "numbers, or lists of those");
    }
  }

  void add_word(uint64_t word);
  void add_address(const void* address) { add_word(reinterpret_cast<uintptr_t>(address)); }
  /// Something from `make_shared` that stands for its owner. While a recording points to it, no other gets its address.
  template <class T>
  void add_identity(const std::shared_ptr<T>& owner) {
    add_address(owner.get());
    if (keeps_owners_) owners.push_back(owner);
  }
  /// Memory that is the same in each call, such as an optimizer's state.
  void add_fixed(const core::Array& array);
  /// The same for a tensor, with its gradient.
  void add_parameter(const Tensor& parameter);
  /// A module's buffer, which the function may assign to.
  void add_variable(const Tensor& variable);
  /// Ends the list of arguments.
  void finish();

  /// A handle that the function may give another tensor: a gradient, or a module's buffer.
  struct Slot {
    Tensor* tensor;
    int input;  ///< Its place among `inputs`, or -1 if it is absent.
  };

  uint64_t lasting = 0;   ///< A hash of what a call must leave as it is.
  uint64_t changing = 0;  ///< And one of what the slots hold.
  bool has_history = false;
  std::vector<const core::Array*> inputs;  ///< Those whose memory may be another in each call.
  std::vector<int> shared_inputs;          ///< Those of them whose memory others may reach too.
  std::vector<Slot> slots;
  std::vector<const void*> optimizers;
  std::vector<std::weak_ptr<const void>> owners;

 private:
  void add_input(const Tensor& x);
  void add_gradient(const Tensor& x);
  int add_array(const core::Array& array, bool is_shared, uint64_t& hash);

  bool keeps_owners_ = false;
  std::vector<const tape::State*> parameters_;
  std::size_t repeated_ = 0;  ///< How many of those have come again, in order, as an optimizer's do after its model's.
};

}  // namespace reel::detail::program
