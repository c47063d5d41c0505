#pragma once

// One recorded call of a compiled function: its kernel calls, and the tensors that it leaves behind.

#include <optional>

#include "../../tensor/program/executable.hpp"
#include "../../tensor/program/recorder.hpp"
#include "compile.hpp"

namespace reel::detail::program {

/// Gives each result memory that is its own, and in place of its history a node that throws.
Tensors sealed(Tensors results);

struct Trace {
  /// A result, or what a slot holds after the call.
  struct Output {
    enum Kind : uint8_t { absent, unchanged, made, of_input } kind = absent;
    Place place = {};
    Shape shape = {};
    core::Strides strides = {};
    DType dtype = DType::f32;
    bool had_history = false;
  };

  /// Calls `body`, whose arguments `signature` describes, and puts what it returns in `returned`.
  Trace(const Signature& signature, const Cache::Body& body, std::size_t expected_calls, Tensors& returned);

  Recording recording;
  List<Output> results, slots;
  List<const char*> untried_positions;  ///< Of each input; null once a recording with it elsewhere has agreed.
  /// Whether a tensor that the function made lives on anywhere else, where a replay would not put it.
  bool leaves_tensors = false;
};

/// A trace that is ready to run again.
class Replay {
 public:
  Replay(Trace& trace, const Signature& signature, Arenas& arenas);

  /// Whether an input shares memory with something else that the program uses, and one of the two is written. The
  /// passes have assumed that it does not.
  bool has_hazard(const Signature& signature) const;
  /// Whether the program alone still holds a tensor from outside, so that the function can no longer be using it.
  bool holds_orphan() const;
  bool uses_input(std::size_t input) const { return buffer(input).is_read || buffer(input).is_written; }
  /// Empty if it has met an error, and has changed nothing that the function would not change again.
  std::optional<Tensors> run(const Signature& signature);
  std::vector<RandomState>& draws() { return executable_.draws(); }
  const std::string& text() const { return executable_.text(); }

 private:
  struct Made {
    uint32_t buffer;
    int reusable_slot;  ///< A gradient that only it replaces, and whose memory it may take over; or -1.
    core::Ref<core::Storage> storage = {};
  };

  const Buffer& buffer(std::size_t index) const { return executable_.buffer(index); }
  Tensor tensor_of(const Trace::Output& output, const Signature& signature) const;

  Executable executable_;
  List<Trace::Output> results_, slots_;
  List<Made> made_;
  List<const Buffer*> outside_;
};

}  // namespace reel::detail::program
