// A program as text, one line per call.

#include <unordered_map>

#include "../../backends/formulas.hpp"
#include "../fail.hpp"
#include "region.hpp"

namespace reel::detail::program {

using namespace backend;

namespace {

class Printer {
 public:
  explicit Printer(const Program& program) : program_(program) {}

  void print(Instruction& instruction, const std::string& indent = "") {
    if (const auto* scalars = instruction.as<Scalars>()) {
      text += core::text("scalars: {} {} operations\n", scalars->ops.size(), scalars->dtype);
    } else if (const auto* region = instruction.as<SharedRegion>()) {
      text += core::text("fused: {} rows, in blocks of {}\n", (*region)->rows, (*region)->block);
      for (Instruction& step : (*region)->steps) print(step, "  ");
    } else if (const auto* chain = instruction.as<Chain>()) {
      text += indent + "in registers:\n";
      for (Instruction& step : *chain->calls) print(step, indent + "  ");
    } else {
      print_call(instruction, indent);
    }
  }

  std::string text;

 private:
  /// A letter for the role, and a number in the order of appearance.
  std::string name_of(const void* pointer) {
    const auto [buffer, offset] = Place::of(pointer);
    const auto role = static_cast<int>(program_.buffers[buffer].role);
    auto& numbers = numbers_[role];
    const std::size_t number = numbers.try_emplace(buffer, numbers.size()).first->second;
    return core::text("{}{}{}", "tcwxr"[role], number, offset > 0 ? core::text("+{}", offset) : "");
  }

  void print_call(Instruction& instruction, const std::string& indent) {
    std::string inputs, outputs, name = instruction.name(), sizes;
    const auto add = [](std::string& list, const std::string& entry) { list += (list.empty() ? "" : ", ") + entry; };
    const auto* map = instruction.as<MapCall>();
    for (int i = 0; map && i < map->inputs; ++i) {
      add(inputs, map->in[i].data ? name_of(map->in[i].data) : with_type(map->in[i].dtype, [&]<class T>(T value) {
            std::memcpy(&value, map->in[i].constant, sizeof value);
            return core::text("{}", value);
          }));
    }
    for (const Operand& operand : instruction.operands()) {
      if (operand.reads && !map) add(inputs, name_of(operand.get()));
      if (operand.writes) add(outputs, name_of(operand.get()));
    }
    if (map) {
      if (const int part = map->kernel % formula::kPartsPerFormula) name += core::text("_grad_{}", " abcd"[part]);
      sizes = core::text("  {} {}", map->dtype, Shape(std::vector(map->shape, map->shape + map->rank)));
    } else if (const auto* c = instruction.as<MatmulCall>()) {
      name += c->rectifies ? "_relu" : (c->gate ? "_relu_grad" : "");
      sizes = core::text("  {} {}({}, {}) x ({}, {})", c->dtype, c->batches > 1 ? core::text("{} of ", c->batches) : "",
                         c->m, c->k, c->k, c->n);
    }
    text += core::text("{}{}{}{}({}){}\n", indent, outputs, outputs.empty() ? "" : " = ", name, inputs, sizes);
  }

  const Program& program_;
  std::unordered_map<uint32_t, std::size_t> numbers_[5];
};

}  // namespace

std::string Program::text() {
  Printer printer(*this);
  for (Instruction& preparation : preparations) printer.print(preparation, "when it changes: ");
  for (Instruction& instruction : instructions) printer.print(instruction);
  return printer.text;
}

}  // namespace reel::detail::program
