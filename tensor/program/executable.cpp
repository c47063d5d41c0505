#include "executable.hpp"

#include <algorithm>

#include "../error.hpp"
#include "passes.hpp"

namespace reel::detail::program {
namespace {

using Settings = backend::StepSettings<double>;
constexpr std::size_t kSettingsWords = sizeof(Settings) / 8, kStreamWords = 2;

void run_or_throw(Instruction& instruction) {
  const Backend& on = *instruction.on;
  if (on.activate) on.activate(on.cuda_index);
  if (const Status status = instruction.run(); status != Status::ok) core::throw_failure(on, status);
}

Status run_all(const void* calls) {
  for (Instruction& instruction : *static_cast<const std::span<Instruction>*>(calls)) {
    if (const Status status = instruction.run(); status != Status::ok) return status;
  }
  return Status::ok;
}

}  // namespace

Passes& enabled_passes() {
  static constinit thread_local Passes passes;
  return passes;
}

void* Arenas::at_least(const Backend& on, int64_t bytes) {
  auto piece = std::ranges::find(pieces_, &on, [](const auto& each) { return each->backend; });
  if (piece == pieces_.end()) piece = pieces_.insert(piece, core::Storage::allocate(on, bytes));
  if ((*piece)->bytes < bytes) *piece = core::Storage::allocate(on, bytes);
  return (*piece)->data;
}

Executable::Executable(Program program, Arenas& arenas) : program_(std::move(program)), arenas_(arenas) {
  const Passes& passes = enabled_passes();
  if (passes.prune) prune(program_);
  if (passes.fold) fold(program_);
  if (passes.simplify) simplify(program_);
  if (passes.rectify) rectify(program_);
  if (passes.chain) chain(program_);
  if (passes.pack) pack(program_);
  if (passes.fuse) fuse(program_);
  if (passes.scalars) scalarize(program_);
  text_ = program_.text();
  place(program_, passes.place);
  add_backups();
  draws_.reserve(program_.draws);

  constexpr uint32_t kNone = UINT32_MAX;
  binding_of_.assign(program_.buffers.size(), kNone);
  const auto binding = [&](uint32_t buffer) -> Binding& {
    if (binding_of_[buffer] == kNone) binding_of_[buffer] = bindings_.size(), bindings_.push_back({buffer});
    return bindings_[binding_of_[buffer]];
  };
  for (uint32_t i = 0; i < program_.buffers.size(); ++i) {
    if (buffer(i).role == Role::input || buffer(i).role == Role::result) binding(i);
  }
  for (Instruction& copy : program_.preparations) {
    prepared_from_.emplace_back(buffer(copy.operands()[0].buffer()).storage.get(), UINT64_MAX);
  }
  for (auto* calls : {&program_.preparations, &program_.instructions}) {
    for (Instruction& instruction : *calls) {
      for (const Operand& operand : instruction.operands()) {
        const auto [index, offset] = operand.place();
        if (buffer(index).storage) operand.set(Place::at(buffer(index).base, offset));
        if (!buffer(index).storage) binding(index).fields.emplace_back(operand, offset);
      }
    }
  }
  for (const Binding& each : bindings_) {
    if (buffer(each.buffer).role == Role::temporary)
      arenas_.at_least(*buffer(each.buffer).on, buffer(each.buffer).bytes);
  }
  add_segments();
}

void Executable::add_segments() {
  for (Instruction& instruction : program_.instructions) {
    const bool is_graph = instruction.on->capture && !instruction.as<core::HostCall>();
    if (segments_.empty() || segments_.back().is_graph != is_graph || segments_.back().calls[0].on != instruction.on) {
      segments_.push_back({{&instruction, 0}, is_graph});
    }
    Segment& segment = segments_.back();
    segment.calls = {segment.calls.data(), &instruction + 1};
    if (!is_graph || instruction.variable < 0) continue;
    const std::size_t words = instruction.tensors.empty() ? kStreamWords : instruction.tensors.size() * kSettingsWords;
    segment.variables.resize(segment.variables.size() + words);
  }
  for (Segment& segment : segments_) {
    if (segment.variables.empty()) continue;
    segment.live = core::Storage::allocate(*segment.calls[0].on, 8 * std::ssize(segment.variables));
  }
}

void Executable::add_backups() {
  constexpr int64_t kMostBytes = 256 << 10;
  List<uint32_t> written;
  int64_t bytes = 0;
  auto can_fail = std::ranges::count_if(program_.instructions, &Instruction::can_fail);
  for (Instruction& instruction : program_.instructions) {
    point_of_no_return_ = &instruction;
    if (can_fail == 0) return;
    can_fail -= instruction.can_fail() ? 1 : 0;
    bool can_undo = instruction.tensors.empty();  // An optimizer also counts its steps.
    for (const Operand& operand : instruction.operands()) {
      const Buffer& target = buffer(operand.buffer());
      if (!operand.writes || (target.role != Role::input && target.role != Role::outside) ||
          std::ranges::count(written, operand.buffer()) > 0)
        continue;
      written.push_back(operand.buffer());
      can_undo = can_undo && !target.on->allocate && (bytes += target.bytes) <= kMostBytes;
    }
    if (!can_undo) return;
    while (instruction.can_fail() && backups_.size() < written.size()) {
      const uint32_t index = written[backups_.size()];
      backups_.emplace_back(index, Buffer::constant(*buffer(index).on, buffer(index).bytes));
    }
  }
  point_of_no_return_ = program_.instructions.data() + program_.instructions.size();
}

void Executable::copy_backups(bool back) {
  for (const auto& [index, copy] : backups_) {
    void* own =
        buffer(index).storage ? buffer(index).storage->data : const_cast<void*>(bindings_[binding_of_[index]].wanted);
    std::memcpy(back ? own : copy.storage->data, back ? copy.storage->data : own, copy.bytes);
  }
}

void Executable::update(Binding& binding) {
  const Buffer& described = buffer(binding.buffer);
  if (described.role == Role::temporary) binding.wanted = arenas_.at_least(*described.on, described.bytes);
  if (binding.wanted == binding.address || binding.stand_in || binding.fields.empty()) return;
  if (described.on->capture && described.role != Role::temporary && binding.address) {
    binding.stand_in = core::Storage::allocate(*described.on, described.bytes);
    has_stand_ins_ = true;
  }
  binding.address = binding.stand_in ? binding.stand_in->data : binding.wanted;
  for (const auto& [operand, offset] : binding.fields) operand.set(static_cast<const char*>(binding.address) + offset);
  if (!described.on->capture) return;
  for (Segment& segment : segments_) segment.graph = {};
}

void Executable::copy_stand_ins(bool back) {
  for (const Binding& binding : bindings_) {
    const Buffer& described = buffer(binding.buffer);
    if (!binding.stand_in ||
        !(back ? described.role == Role::result || described.is_written : described.role == Role::input))
      continue;
    void *own = binding.stand_in->data, *theirs = const_cast<void*>(binding.wanted);
    Instruction copy = byte_copy(*described.on, back ? theirs : own, back ? own : theirs, described.bytes);
    run_or_throw(copy);
  }
}

void Executable::set_variables(Instruction& instruction) {
  if (const auto [seed, stream, live] = instruction.stream_fields(); seed) {
    while (std::ssize(draws_) <= instruction.variable) draws_.push_back(core::draw_stream());
    *seed = draws_[instruction.variable].seed;
    *stream = draws_[instruction.variable].stream;
  }
  for (int64_t i = instruction.variable; backend::StepTensor & tensor : instruction.tensors) {
    const SettingsSource& source = program_.settings[i++];
    tensor.settings = source.next(source.optimizer, source.slot);
  }
}

void Executable::launch_graph(Segment& segment) {
  const Backend& on = *segment.calls[0].on;
  std::size_t used = 0;
  for (Instruction& instruction : segment.calls) {
    if (instruction.variable < 0) continue;
    set_variables(instruction);
    const uint64_t* on_device = static_cast<const uint64_t*>(segment.live->data) + used;
    if (const auto [seed, stream, live] = instruction.stream_fields(); seed) {
      *live = on_device;
      segment.variables[used++] = *seed;
      segment.variables[used++] = *stream;
    }
    if (auto* step = instruction.as<backend::StepCall>()) step->live = reinterpret_cast<const Settings*>(on_device);
    for (const backend::StepTensor& tensor : instruction.tensors) {
      std::memcpy(&segment.variables[used], &tensor.settings, sizeof(Settings));
      used += kSettingsWords;
    }
  }
  if (used > 0) core::call_entry(on, on.upload, segment.live->data, segment.variables.data(), segment.live->bytes);
  if (!segment.graph) {
    void* graph = nullptr;
    core::call_entry(on, on.capture, run_all, &segment.calls, &graph);
    segment.graph = {graph, [&on](void* captured) { on.activate(on.cuda_index), on.release_graph(captured); }};
  }
  core::call_entry(on, on.launch_graph, segment.graph.get());
}

bool Executable::run() {
  for (Binding& binding : bindings_) update(binding);
  draws_.clear();
  for (std::size_t i = 0; i < prepared_from_.size(); ++i) {
    auto& [source, version] = prepared_from_[i];
    if (version == source->version && !source->may_change_unseen()) continue;
    run_or_throw(program_.preparations[i]);
    version = source->version;
  }
  if (has_stand_ins_) copy_stand_ins(false);
  copy_backups(false);
  const Instruction* current = nullptr;
  try {
    for (Segment& segment : segments_) {
      current = &segment.calls.back();
      if (segment.is_graph) launch_graph(segment);
      for (Instruction& instruction : segment.calls.first(segment.is_graph ? 0 : segment.calls.size())) {
        current = &instruction;
        if (instruction.variable >= 0) set_variables(instruction);
        run_or_throw(instruction);
      }
    }
  } catch (const Error&) {
    // A GPU reports its errors late, so one may be of an earlier call, and would not come again.
    if (current >= point_of_no_return_ || !current->can_fail() || current->on->allocate) throw;
    copy_backups(true);
    return false;
  }
  // Those whose calls have been pruned.
  while (std::ssize(draws_) < program_.draws) draws_.push_back(core::draw_stream());
  if (has_stand_ins_) copy_stand_ins(true);
  return true;
}

}  // namespace reel::detail::program
