#pragma once

// A program after its passes, with addresses in its calls.

#include <string>

#include "../random.hpp"
#include "program.hpp"

namespace reel::detail::program {

/// The memory of the temporaries, one piece per device. Programs that never run at once may share it.
class Arenas {
 public:
  void* at_least(const Backend& on, int64_t bytes);

 private:
  List<core::Ref<core::Storage>> pieces_;
};

class Executable {
 public:
  Executable(Program program, Arenas& arenas);

  /// Says where an input or a result is in the next run.
  void bind(std::size_t buffer, const void* address) { bindings_[binding_of_[buffer]].wanted = address; }
  /// False if a call has failed, and all that the run did has been undone, but for its results and its `draws`. If that
  /// cannot be done, it throws.
  bool run();
  /// The random streams that the latest run has taken.
  std::vector<RandomState>& draws() { return draws_; }

  const List<Buffer>& buffers() const { return program_.buffers; }
  const Buffer& buffer(std::size_t index) const { return program_.buffers[index]; }
  const std::string& text() const { return text_; }

 private:
  /// A buffer that may move between runs, and the fields that point into it.
  struct Binding {
    uint32_t buffer;
    const void* wanted = nullptr;
    const void* address = nullptr;
    List<std::pair<Operand, int64_t>> fields = {};
    /// A graph freezes its pointers. So on a GPU, a buffer that has moved is copied to or from this one.
    core::Ref<core::Storage> stand_in = {};
  };

  /// A run of a GPU's calls that is launched as one graph, or else a run of other calls.
  struct Segment {
    std::span<Instruction> calls;
    bool is_graph;
    std::shared_ptr<void> graph = {};
    List<uint64_t> variables = {};  ///< What varies in its calls, as the host writes it and as the graph reads it.
    core::Ref<core::Storage> live = {};
  };

  void add_segments();
  void add_backups();
  void copy_backups(bool back);
  void update(Binding& binding);
  void copy_stand_ins(bool back);
  void set_variables(Instruction& instruction);
  void launch_graph(Segment& segment);

  Program program_;
  Arenas& arenas_;
  std::string text_;
  List<Binding> bindings_;
  List<uint32_t> binding_of_;
  List<Segment> segments_;
  List<std::pair<const core::Storage*, uint64_t>> prepared_from_;  ///< The source of each preparation, and its version.
  std::vector<RandomState> draws_;
  List<std::pair<uint32_t, Buffer>> backups_;  ///< Copies of the buffers that are written before a call that can fail.
  const Instruction* point_of_no_return_ = nullptr;  ///< The first call that they do not undo.
  bool has_stand_ins_ = false;
};

}  // namespace reel::detail::program
