#pragma once

// All that the table, the drawing and the page show, in the order that they show it.

#include <string>

#include "inspect.hpp"
#include "recording.hpp"

namespace reel::detail::tape {

struct Listing {
  enum class Kind { op, leaf, constant };
  struct Entry {
    Kind kind;
    std::string id;  ///< "#3", or "c0" for a constant. These count apart, so that gradcheck's "#3" is the same op.
    std::string op, name, shape;
    std::vector<std::string> inputs;  ///< Per input an id, a number, "_" if it is unknown, or empty if it is absent.
    std::vector<int> edges;           ///< Per input its entry, or -1.
    Tensor value, grad;
    std::span<const Recording::Kept> saved;
    const Trace::Step* step;  ///< Its turn in the backward pass, if it has had one.
    int turn;
    Tensors totals;  ///< Per input, the gradient that it had once this entry had given it its share.

    /// "mul(#0, 2)".
    std::string call() const;
  };

  /// `op` is the caller's name, for errors.
  Listing(const char* op, const Tensor& x, const TapeOptions& options);

  std::vector<Entry> entries;
  std::vector<int> turns;  ///< The entries in the order of the backward pass.
  bool shows_values;

 private:
  void add(Node& node);
  int place_constant(const Tensor& constant, const Tensor& value);
  void replay_backward(std::optional<int> limit);

  const Recording* recording_ = Recording::current();
  std::unordered_map<const Node*, int> places_;
  std::unordered_map<const State*, int> constant_places_;
};

inline bool continues_character(char byte) { return (byte & 0xC0) == 0x80; }
/// A scalar, or the first few elements; empty if absent.
std::string brief(const Tensor& x);
/// The parts that are not empty, with commas between them.
std::string comma_list(const std::vector<std::string>& parts);

}  // namespace reel::detail::tape
