#include "backends/cpu/kernels/lane_program.h"

#include <algorithm>
#include <array>
#include <limits>
#include <map>
#include <utility>
#include <vector>

#include "backends/cpu/ops.h"
#include "backends/cpu/simd/lanewise.h"
#include "backends/cpu/threads.h"
#include "backends/host/geometry.h"
#include "backends/host/strided.h"
#include "core/base/dtype.h"
#include "core/ir/graph.h"
#include "ops/vocabulary.h"

namespace benday::cpu {
namespace {

bool FitsLanes(Value value) {
  const DType dtype = value.dtype();
  return dtype == DType::kBool || (IsFloat(dtype) && dtype != DType::kF64);
}

const LaneOp* FindLaneOp(const LaneRoutines& lanes, const Node& node) {
  const auto found = std::ranges::find_if(lanes.ops, [&](const LaneOp& entry) {
    return node.is(entry.op) &&
           (entry.flag.empty() || node.attrs().GetBool(entry.flag));
  });
  return found != lanes.ops.end() ? &*found : nullptr;
}

// The shape that all of a node's inputs and outputs broadcast to.
Shape FullShape(const Node& node) {
  return std::ranges::max(node.outputs(), {}, &Value::rank).shape();
}

class Compiler {
 public:
  Compiler(const LaneRoutines& lanes, const Node& node)
      : lanes_(lanes), node_(node), shape_(FullShape(node)) {}

  LaneProgram Compile() && {
    if (node_.is(kFused)) {
      const Graph& region = *node_.regions()[0];
      for (const Node* inner : region.nodes()) AddNode(*inner);
      for (const Result& result : region.results())
        AddDestination(result.value);
    } else {
      AddNode(node_);
      AddDestination(node_.output());
    }
    for (LaneProgram::Source& source : program_.sources) {
      source.last_read = slots_[source.slot].last_read;
    }
    AssignRegisters();
    return std::move(program_);
  }

 private:
  static constexpr int kForever = std::numeric_limits<int>::max();

  struct Slot {
    bool uniform;
    int written = -1;  // Only by an instruction that is not uniform.
    int last_read = -1;
  };

  int NewSlot(Slot slot) {
    slots_.push_back(slot);
    return static_cast<int>(slots_.size()) - 1;
  }

  // Adds a source for a value that no instruction gives.
  int SlotOf(Value value) {
    const auto known = slot_by_value_.find(value.id());
    if (known != slot_by_value_.end()) return known->second;
    return slot_by_value_[value.id()] = AddSource(
               value, host::Strided::Broadcast(value.shape(), shape_));
  }

  int AddSource(Value value, const host::Strided& map) {
    const bool uniform = value.size() == 1 && node_.output().size() > 1;
    LaneProgram::Source source = {.slot = NewSlot({uniform}),
                                  .input = InputIndex(value),
                                  .dtype = value.dtype(),
                                  .map = map};
    if (source.input < 0) source.constant = *value.constant();
    if (!uniform) NoteTraffic(value);
    (uniform ? program_.uniform_sources : program_.sources).push_back(source);
    return source.slot;
  }

  int InputIndex(Value value) const {
    if (node_.is(kFused)) return value.is_parameter() ? value.index() : -1;
    return static_cast<int>(std::ranges::find(node_.inputs(), value) -
                            node_.inputs().begin());
  }

  void NoteTraffic(Value value) {
    program_.cycles_per_element +=
        kCyclesPerByte * static_cast<double>(ByteWidth(value.dtype()));
  }

  int Emit(LaneFunction function, std::array<int, 3> operands, bool uniform) {
    if (uniform) {
      const int slot = NewSlot({.uniform = true});
      program_.uniform_instructions.push_back({function, operands, slot});
      return slot;
    }
    const int index = static_cast<int>(program_.instructions.size());
    for (int operand : operands) slots_[operand].last_read = index;
    const int slot = NewSlot({.uniform = false, .written = index});
    program_.instructions.push_back({function, operands, slot});
    return slot;
  }

  bool IsOnlyStored(Value value) const {
    return !node_.is(kFused) || std::ranges::all_of(value.uses(), [](Use use) {
      return use.user == nullptr;
    });
  }

  // Gives a value of a narrow type just what storing it would have left.
  int Round(int slot, Value value) {
    const DType dtype = value.dtype();
    if (dtype == DType::kF32 || IsOnlyStored(value)) return slot;
    LaneFunction round = lanes_.round_to_bool;
    if (dtype == DType::kF16) round = lanes_.round_to_f16;
    if (dtype == DType::kBF16) round = lanes_.round_to_bf16;
    return Emit(round, {slot, slot, slot}, slots_[slot].uniform);
  }

  // Whether it is a product that the sum which reads it will take in, so saving
  // a pass over the block. A sum takes the first of two.
  bool WaitsForSum(const Node& node) const {
    const Value y = node.output();
    if (!node_.is(kFused) || !node.is(op::kMul) || !IsF32(node) ||
        y.size() == 1 || !y.has_one_use()) {
      return false;
    }
    const auto [sum, side] = y.uses()[0];
    if (sum == nullptr || !sum->is(op::kAdd)) return false;
    const Node* first = sum->input(0).producer();
    return side == 0 || first == nullptr || !WaitsForSum(*first);
  }

  bool AddTimesPlus(const Node& sum) {
    for (int side = 0; sum.is(op::kAdd) && side < 2; ++side) {
      const Node* product = sum.input(side).producer();
      if (product == nullptr || !WaitsForSum(*product)) continue;
      slot_by_value_[sum.output().id()] =
          Emit(lanes_.times_plus,
               {SlotOf(product->input(0)), SlotOf(product->input(1)),
                SlotOf(sum.input(1 - side))},
               /*uniform=*/false);
      program_.cycles_per_element +=
          FindLaneOp(lanes_, sum)->cycles_per_element;
      return true;
    }
    return false;
  }

  void AddNode(const Node& node) {
    const Value output = node.output();
    if (node.is(op::kSlice)) {
      slot_by_value_[output.id()] =
          AddSource(node.input(), host::SliceSource(node));
      return;
    }
    if (WaitsForSum(node) || AddTimesPlus(node)) return;
    const int first = SlotOf(node.input());
    if (node.is(op::kBroadcast)) {
      slot_by_value_[output.id()] = first;
      return;
    }
    if (node.is(op::kCast)) {
      slot_by_value_[output.id()] = Round(first, output);
      return;
    }
    std::array<int, 3> operands = {first, first, first};
    bool uniform = true;
    for (int i = 0; i < node.input_count(); ++i) {
      operands[i] = SlotOf(node.input(i));
      uniform &= slots_[operands[i]].uniform;
    }
    const LaneOp& entry = *FindLaneOp(lanes_, node);
    if (!uniform) program_.cycles_per_element += entry.cycles_per_element;
    const int slot = Emit(entry.function, operands, uniform);
    slot_by_value_[output.id()] =
        IsFloat(output.dtype()) ? Round(slot, output) : slot;
  }

  void AddDestination(Value value) {
    int slot = SlotOf(value);
    // Only f32 is computed straight into its memory.
    const bool is_narrow = value.dtype() != DType::kF32;
    const bool is_taken =
        !is_narrow &&
        std::ranges::any_of(program_.destinations, [&](const auto& other) {
          return other.slot == slot && other.dtype == DType::kF32;
        });
    // Beside another output, the source's memory might be overwritten first.
    const bool only_narrows = is_narrow && node_.output_count() == 1;
    if (is_taken || (slots_[slot].written < 0 && !only_narrows)) {
      slot = Emit(lanes_.copy, {slot, slot, slot}, /*uniform=*/false);
    }
    NoteTraffic(value);
    program_.destinations.push_back(
        {slot, value.dtype(), slots_[slot].written});
  }

  void AssignRegisters() {
    for (const LaneProgram::Destination& destination : program_.destinations) {
      slots_[destination.slot].last_read = kForever;
    }
    std::vector<int>& registers = program_.registers;
    for (const Slot& slot : slots_) {
      registers.push_back(slot.written < 0 ? program_.register_count++ : -1);
    }
    std::vector<int> spare;
    for (int i = 0; i < std::ssize(program_.instructions); ++i) {
      const LaneProgram::Instruction& instruction = program_.instructions[i];
      for (int operand : instruction.operands) {
        Slot& slot = slots_[operand];
        if (slot.uniform || slot.last_read != i) continue;
        slot.last_read = -1;  // So that a repeated operand is freed once.
        spare.push_back(registers[operand]);
      }
      if (spare.empty()) spare.push_back(program_.register_count++);
      registers[instruction.slot] = spare.back();
      spare.pop_back();
    }
  }

  const LaneRoutines& lanes_;
  const Node& node_;
  Shape shape_;
  LaneProgram program_;
  std::vector<Slot> slots_;
  std::map<int, int> slot_by_value_;
};

bool IsInstruction(const LaneRoutines& lanes, const Node& node) {
  // Loading converts any type, but a second rounding could differ.
  if (node.is(op::kCast) && IsF32(node)) return true;
  return std::ranges::all_of(node.inputs(), FitsLanes) &&
         std::ranges::all_of(node.outputs(), FitsLanes) &&
         (node.is(op::kCast) || node.is(op::kBroadcast) ||
          FindLaneOp(lanes, node) != nullptr);
}

}  // namespace

bool IsLaneSlice(const Node& node, const Shape& shape) {
  // One that is a single run costs nothing as it is: it is a view.
  return node.is(op::kSlice) && FitsLanes(node.output()) &&
         node.output().shape() == shape &&
         node.output().size() < node.input().size() &&
         host::SliceSource(node).rank() > 1;
}

bool RunsInLanes(const LaneRoutines& lanes, const Node& node) {
  if (!node.is(kFused)) return IsInstruction(lanes, node);
  const Shape shape = FullShape(node);
  const auto broadcasts = [&](Value value) {
    return BroadcastShapes(value.shape(), shape) == shape;
  };
  const auto is_full = [&](Value output) {
    return FitsLanes(output) && broadcasts(output) &&
           output.size() == ElementCount(shape);
  };
  const auto runs = [&](const Node* inner) {
    return IsLaneSlice(*inner, shape)
               ? inner->input().producer() == nullptr
               : IsInstruction(lanes, *inner) && broadcasts(inner->output());
  };
  return std::ranges::all_of(node.outputs(), is_full) &&
         std::ranges::all_of(node.regions()[0]->nodes(), runs);
}

LaneProgram CompileLanes(const LaneRoutines& lanes, const Node& node) {
  return Compiler(lanes, node).Compile();
}

}  // namespace benday::cpu
