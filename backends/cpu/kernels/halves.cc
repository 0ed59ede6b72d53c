#include "backends/cpu/kernels/halves.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/simd/lanewise.h"
#include "backends/cpu/threads.h"
#include "backends/host/scratch.h"
#include "core/ir/op.h"

namespace benday::cpu {
namespace {

constexpr size_t kMaxOperands = 8;  // Of inputs, and of outputs.

bool GivesHalves(const Node& node) {
  return IsHalf(node.output().dtype()) &&
         std::max(node.inputs().size(), node.outputs().size()) <= kMaxOperands;
}

TensorType Widened(TensorType type) {
  if (IsHalf(type.dtype)) type.dtype = DType::kF32;
  return type;
}

// Adds a node like `node` to `graph`, but with f32 in place of halves.
const Node& AddWideTwin(const Node& node, Graph& graph) {
  Values inputs;
  for (Value input : node.inputs()) {
    inputs.push_back(
        graph.AddParameter(absl::StrCat(inputs.size()), Widened(input.type())));
  }
  Types types;
  for (Value output : node.outputs()) types.push_back(Widened(output.type()));
  return *graph.AddNode(
      Node(node.def(), inputs, node.attrs(), {}, node.origin()), types);
}

class WideningKernel {
 public:
  WideningKernel(const Node& node, Kernel wide, int threads)
      : wide_(std::move(wide)) {
    layout_.Add<std::byte>(
        wide_.scratch_bytes);  // First, so it needs no offset.
    for (int i = 0; i < node.input_count(); ++i) {
      const Value input = node.input(i);
      if (!IsHalf(input.dtype())) continue;
      inputs_.push_back({i, input.dtype(), SplitOf(input, threads),
                         layout_.Add<float>(input.size())});
    }
    for (Value output : node.outputs()) {
      if (!IsHalf(output.dtype())) continue;
      outputs_.push_back({output.index(), output.dtype(),
                          SplitOf(output, threads), ArrayFor(node, output)});
    }
  }

  int64_t scratch_bytes() const { return layout_.bytes(); }

  absl::Status operator()(const KernelArgs& args) const {
    std::array<const void*, kMaxOperands> inputs;
    std::array<void*, kMaxOperands> outputs;
    std::ranges::copy(args.inputs, inputs.begin());
    std::ranges::copy(args.outputs, outputs.begin());
    for (const Copy& copy : inputs_) {
      float* wide = copy.array.In(args.scratch);
      copy.split.Share([&](int, int64_t begin, int64_t end) {
        lanes_.widen(copy.dtype, args.in<uint16_t>(copy.index) + begin,
                     wide + begin, end - begin);
      });
      inputs[copy.index] = wide;
    }
    for (const Copy& copy : outputs_) {
      outputs[copy.index] = copy.array.In(args.scratch);
    }
    KernelArgs wide_args = args;
    wide_args.inputs = {inputs.data(), args.inputs.size()};
    wide_args.outputs = {outputs.data(), args.outputs.size()};
    ABSL_RETURN_IF_ERROR(wide_.run(wide_args));
    for (const Copy& copy : outputs_) {
      copy.split.Share([&](int, int64_t begin, int64_t end) {
        lanes_.narrow(copy.array.In(args.scratch) + begin, copy.dtype,
                      args.out<uint16_t>(copy.index) + begin, end - begin);
      });
    }
    return absl::OkStatus();
  }

 private:
  // An input or an output, as f32 in scratch.
  struct Copy {
    int index;
    DType dtype;
    Split split;
    host::ScratchArray<float> array;
  };

  static Split SplitOf(Value value, int threads) {
    return {value.size(), 6 * kCyclesPerByte, threads};
  }

  // The first output takes the copy of an input, where the op allows that.
  host::ScratchArray<float> ArrayFor(const Node& node, Value output) {
    const auto& may_overwrite = node.def().may_overwrite;
    for (const Copy& input : inputs_) {
      if (output.index() == 0 && may_overwrite != nullptr &&
          node.input(input.index).size() == output.size() &&
          may_overwrite(node, 0, input.index)) {
        return input.array;
      }
    }
    return layout_.Add<float>(output.size());
  }

  LaneRoutines lanes_ = GetLaneRoutines();
  Kernel wide_;
  host::ScratchLayout layout_;
  std::vector<Copy> inputs_;
  std::vector<Copy> outputs_;
};

}  // namespace

void AddWideningKernel(Registry& registry, std::string_view op,
                       const std::function<absl::StatusOr<Kernel>(
                           const Node&, const KernelContext&)>& prepare,
                       const std::function<bool(const Node&)>& supports) {
  const auto prepare_any =
      [prepare](const Node& node,
                const KernelContext& context) -> absl::StatusOr<Kernel> {
    if (!GivesHalves(node)) return prepare(node, context);
    Graph graph;
    ABSL_ASSIGN_OR_RETURN(Kernel wide,
                          prepare(AddWideTwin(node, graph), context));
    const int64_t held_bytes = wide.held_bytes;
    const WideningKernel kernel(node, std::move(wide), context.threads);
    return Kernel{kernel, kernel.scratch_bytes(), held_bytes};
  };
  const auto supports_any = [supports](const Node& node) {
    if (!GivesHalves(node)) return supports(node);
    Graph graph;
    return supports(AddWideTwin(node, graph));
  };
  registry.AddKernel({kBackend, std::string(op), prepare_any, supports_any});
}

}  // namespace benday::cpu
