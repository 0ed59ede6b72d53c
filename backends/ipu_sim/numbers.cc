#include "backends/ipu_sim/numbers.h"

#include <algorithm>
#include <cstdint>
#include <memory>
#include <ranges>
#include <string>
#include <utility>
#include <vector>

#include "backends/ipu_sim/rounding.h"
#include "core/ir/alias_analysis.h"
#include "core/ir/buffer_plan.h"
#include "core/plugin/optimizer.h"
#include "ops/op_builder.h"

namespace benday::ipu_sim {
namespace {

// Whether each element of its output is one that it was given, or zero.
bool OnlyMoves(const Node& node) {
  return IsView(node) || node.def().exact ||
         (node.is(op::kScatter) &&
          node.attrs().GetString("combine") == "assign");
}

bool IsHalf(Value value) { return value.dtype() == DType::kF16; }

// A random key is a function of the seed, the step and the indices of the loops
// around a node, and of nothing that differs between replicas.
Value Mix(OpBuilder b, Value key, Value number) {
  constexpr int64_t kSpacing = 0x369DEA0F31A53F85;
  return key ? b.Add(b.Mul(key, b.IntScalar(kSpacing)), number) : Value();
}

// Gives `to` the `values` as results that are like those of `from`.
void CopyResults(const Graph& from, const Values& values, Graph& to) {
  for (size_t i = 0; i < values.size(); ++i) {
    Result result = from.results()[i];
    result.value = values[i];
    if (result.tied_to)
      result.tied_to = to.parameters()[result.tied_to.index()];
    to.AddResult(std::move(result));
  }
}

class Translator {
 public:
  explicit Translator(const Arithmetic& arithmetic) : arithmetic_(arithmetic) {}

  // Emits `graph` on `arguments`, and returns its results.
  Values Emit(Builder& b, const Graph& graph, const Values& arguments,
              Value key) {
    Values copies(graph.value_count());
    for (Value parameter : graph.parameters()) {
      copies[parameter.id()] = arguments[parameter.index()];
    }
    const auto copy_of = [&](Value value) {
      return value.constant() ? b.Constant(*value.constant())
                              : copies[value.id()];
    };
    for (const Node* node : graph.nodes()) {
      Values inputs;
      for (Value input : node->inputs()) inputs.push_back(copy_of(input));
      b.set_origin(node->origin());
      const Values outputs = EmitNode(b, *node, inputs, key);
      for (Value output : node->outputs()) {
        copies[output.id()] = outputs.Get(output.index());
      }
    }
    Values results;
    for (const Result& result : graph.results()) {
      results.push_back(copy_of(result.value));
    }
    return results;
  }

 private:
  Values EmitNode(Builder& b, const Node& node, const Values& inputs,
                  Value key) {
    if (!b.ok()) return {};
    // Inlined, so that each call has random streams of its own.
    if (node.is(op::kCall)) return Emit(b, *node.regions()[0], inputs, key);
    if (RunsRegions(node)) return EmitControl(b, node, inputs, key);
    if (OnlyMoves(node)) return b.Clone(node, inputs);
    Values outputs = std::ranges::any_of(node.outputs(), IsHalf)
                         ? EmitRounded(b, node, inputs, key)
                         : b.Clone(node, inputs);
    for (Value& output : outputs) {
      if (!arithmetic_.traps || !IsFloat(output.dtype())) continue;
      Values operands = inputs;
      operands.insert(operands.begin(), output);
      output = b.Emit(kTrap, operands, {{"what", std::string(node.op())}});
    }
    return outputs;
  }

  Values EmitRounded(OpBuilder b, const Node& node, Values inputs, Value key) {
    for (Value& input : inputs) input = b.Widen(input);
    Values outputs = node.is(op::kCast) ? Values(b.Cast(inputs[0], DType::kF32))
                                        : b.builder().Clone(node, inputs);
    for (int i = 0; i < std::ssize(outputs); ++i) {
      if (!IsHalf(node.output(i))) continue;
      Values operands = b.Cast(outputs[i], DType::kF32);
      if (key) operands.push_back(key);
      outputs[i] =
          b.Emit(kRound, operands,
                 {{"stream", streams_++},
                  {"nan_on_overflow", int64_t{arithmetic_.nan_on_overflow}}});
    }
    return outputs;
  }

  // Its regions get the key as one more argument.
  Values EmitControl(Builder& b, const Node& node, Values inputs, Value key) {
    const bool loops = !node.is(op::kBranch);
    std::vector<Region> regions;
    for (const Region& original : node.regions()) {
      Graph& region = *regions.emplace_back(std::make_shared<Graph>());
      Values arguments;
      for (Value parameter : original->parameters()) {
        arguments.push_back(
            region.AddParameter(parameter.name(), parameter.type()));
      }
      Builder inner(b.registry(), region);
      Value own = key ? region.AddParameter("rounding_key", key.type()) : key;
      if (loops) own = Mix(inner, own, arguments[0]);
      const Values results = Emit(inner, *original, arguments, own);
      if (!inner.ok()) return b.FailWith(inner.status());
      CopyResults(*original, results, region);
    }
    if (key) inputs.insert(inputs.end() - (node.is(op::kStage) ? 1 : 0), key);
    return b.EmitAll(node.op(), inputs, node.attrs(), regions);
  }

  const Arithmetic& arithmetic_;
  int64_t streams_ = 0;
};

}  // namespace

absl::Status CheckTypes(const Graph& graph) {
  // An optimizer's settings are doubles, which a host would work on.
  std::vector<std::pair<Value, std::string>> tensors;
  for (const Result& result : graph.results()) {
    if (!result.tied_to && !IsStepResult(result))
      tensors.emplace_back(result.value, result.name);
  }
  for (Value parameter : graph.parameters()) {
    const VariableInfo* info = parameter.variable();
    if (!parameter.uses().empty() &&
        (info == nullptr || info->kind <= VariableKind::kStatistic)) {
      tensors.emplace_back(parameter, parameter.name());
    }
  }
  for (const auto& [value, name] : std::views::reverse(tensors)) {
    if (value.dtype() == DType::kBF16 || value.dtype() == DType::kF64) {
      return Unsupported("an IPU has no ", LongDTypeName(value.dtype()),
                         ", which is the type of '", name,
                         "'; use float32 or float16");
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<Graph>> WithArithmetic(
    const Registry& registry, const Graph& graph,
    const Arithmetic& arithmetic) {
  auto copy = std::make_unique<Graph>();
  for (Value parameter : graph.parameters()) {
    const Value twin = copy->AddParameterLike(parameter, parameter.type());
    // The session does not see this copy, so it cannot choose a form.
    if (twin.is(VariableKind::kFrozen))
      copy->SetVariable(twin, {VariableKind::kFrozen});
  }
  Builder b(registry, *copy);
  const Value key = arithmetic.stochastic_rounding
                        ? Mix(b, copy->FindParameter(kSeedVariable),
                              copy->FindParameter(kStepVariable))
                        : Value();
  const Values results =
      Translator(arithmetic).Emit(b, graph, copy->parameters(), key);
  ABSL_RETURN_IF_ERROR(b.status());
  CopyResults(graph, results, *copy);
  return copy;
}

}  // namespace benday::ipu_sim
