// Ops that run regions. Their gradients recompute a region's forward pass.

#include <algorithm>
#include <cstdint>
#include <ranges>
#include <string>
#include <utility>
#include <vector>

#include "ops/backpropagate.h"
#include "ops/op_builder.h"
#include "ops/primitives/families.h"
#include "ops/regions.h"
#include "ops/type_rules.h"

namespace benday {
namespace {

// The types of the results of regions that all take `arguments`.
absl::StatusOr<Types> InferRegions(const Node& node, size_t count,
                                   const Types& arguments) {
  if (node.regions().size() != count) {
    return Invalid("it needs ", count, " regions, not ", node.regions().size());
  }
  Types first;
  for (size_t i = 0; i < count; ++i) {
    const Graph& region = *node.regions()[i];
    if (TypesOf(region.parameters()) != arguments) {
      return Invalid("a region's parameters do not match its arguments");
    }
    Types types;
    for (const Result& result : region.results()) {
      if (result.tied_to && !node.is(op::kLoop) && !node.is(op::kStage)) {
        return Invalid("only the results of a loop's body can be tied");
      }
      types.push_back(result.value.type());
    }
    if (i == 0) first = types;
    if (types != first) {
      return Invalid("its branches give results of different types or shapes");
    }
  }
  if (first.empty()) return Invalid("a region has no results");
  return first;
}

absl::StatusOr<Types> InferCall(const Node& node) {
  return InferRegions(node, 1, TypesOf(node.inputs()));
}

Values InlineCall(Builder& b, const Node& node) {
  return b.Inline(*node.regions()[0], node.inputs());
}

absl::StatusOr<Types> InferBranch(const Node& node) {
  ABSL_RETURN_IF_ERROR(
      ExpectType(node.input(0), {DType::kBool, {}}, "the condition"));
  return InferRegions(node, 2, TypesOf(Part(node.inputs(), 1)));
}

absl::StatusOr<Types> InferLoop(const Node& node) {
  if (node.attrs().GetInt("count") < 0) return Invalid("its count is negative");
  Types arguments = TypesOf(node.inputs());
  if (node.is(op::kStage)) {
    ABSL_RETURN_IF_ERROR(
        ExpectType(node.inputs().back(), {DType::kI64, {}}, "the index"));
    arguments.pop_back();
  }
  arguments.insert(arguments.begin(), {DType::kI64, {}});
  ABSL_ASSIGN_OR_RETURN(Types types, InferRegions(node, 1, arguments));
  const Graph& body = *node.regions()[0];
  for (size_t i = 0; i < types.size(); ++i) {
    const Value carried = body.parameters().Get(i + 1);
    if (!carried || body.results()[i].tied_to != carried) {
      return Invalid("result ", i, " of its body is not tied to its parameter");
    }
    if (types[i] != carried.type()) {
      return Invalid("its body turns a ", carried.type().ToString(), " into a ",
                     types[i].ToString());
    }
  }
  return types;
}

// The items at `positions`.
Values Pick(const Values& values, const std::vector<int>& positions) {
  Values picked;
  for (int position : positions) picked.push_back(values.Get(position));
  return picked;
}

// A region that takes the parameters of `forward` and then the gradients of its
// results at `outputs`, and gives the gradients of its parameters at `inputs`.
Region GradientRegion(Builder& b, const Graph& forward,
                      const std::vector<int>& outputs,
                      const std::vector<int>& inputs) {
  const size_t count = forward.parameters().size();
  Types types = TypesOf(forward.parameters());
  for (int i : outputs) types.push_back(forward.results()[i].value.type());
  Region region =
      b.BuildRegion(types, [&](Builder& inner, const Values& parameters) {
         const Values results =
             inner.Inline(forward, Part(parameters, 0, count));
         const Values sources = Pick(parameters, inputs);
         Values gradients = Backpropagate(inner, Pick(results, outputs),
                                          Part(parameters, count), sources);
         for (size_t i = 0; i < sources.size(); ++i) {
           if (gradients[i]) continue;
           gradients[i] = OpBuilder(inner).ZerosLike(sources[i]);
         }
         return gradients;
       }).region;
  region->EraseUnused();
  return region;
}

Values BranchGradient(Builder& b, const Node& node, const Cotangents& c) {
  std::vector<int> outputs;
  for (int i = 0; i < node.output_count(); ++i) {
    if (c.dy[i]) outputs.push_back(i);
  }
  std::vector<int> inputs;
  for (int i = 1; i < node.input_count(); ++i) {
    if (c.wanted[i]) inputs.push_back(i - 1);
  }
  const Values found =
      b.EmitAll(op::kBranch, Chain(node.inputs(), Pick(c.dy, outputs)), {},
                {GradientRegion(b, *node.regions()[0], outputs, inputs),
                 GradientRegion(b, *node.regions()[1], outputs, inputs)});
  Values gradients(node.input_count());
  for (size_t i = 0; i < inputs.size(); ++i) {
    gradients[inputs[i] + 1] = found.Get(i);
  }
  return gradients;
}

// Replaces `loop` with one that also keeps what each run was given for the
// carried values at `kept`, and returns those histories.
Values RecordHistory(Builder& b, const Node& loop,
                     const std::vector<int>& kept) {
  if (kept.empty()) return {};
  const int64_t count = loop.attrs().GetInt("count");
  const int carried = loop.output_count();
  const Origin origin = b.origin();
  b.set_origin(loop.origin());
  b.InsertBefore(loop.output().producer());

  Values initial = Part(loop.inputs(), 0, carried);
  for (int i : kept) {
    TensorType type = initial[i].type();
    type.shape.insert(type.shape.begin(), count);
    initial.push_back(OpBuilder(b).Full(type, 0));
  }
  const Values outputs = EmitRepeated(
      b, count, initial, {}, [&](OpBuilder in, Value index, Values now) {
        Values histories = Part(now, carried);
        for (size_t i = 0; i < kept.size(); ++i) {
          histories[i] =
              in.Scatter(histories[i], index, now[kept[i]], 0, "assign");
        }
        now.resize(carried);
        const Values arguments =
            Chain(Chain(index, now), Part(loop.inputs(), carried));
        return Chain(in.builder().Inline(*loop.regions()[0], arguments),
                     histories);
      });
  b.InsertBefore(nullptr);
  b.set_origin(origin);
  if (!b.ok()) return Values(kept.size());
  for (int i = 0; i < carried; ++i) {
    b.graph().ReplaceAllUses(loop.output(i), outputs[i]);
  }
  return Part(outputs, carried);
}

// A loop that runs the body's gradient from the last index to the first. It
// carries the gradients of the carried values, and sums those of the others.
Values LoopGradient(Builder& b, const Node& loop, const Cotangents& c) {
  const int64_t count = loop.attrs().GetInt("count");
  const int carried = loop.output_count();
  std::vector<int> outputs;
  std::vector<int> parameters;
  Values initial;
  for (int i = 0; i < loop.input_count(); ++i) {
    if (i < carried ? !IsFloat(loop.input(i).dtype()) : !c.wanted[i]) continue;
    if (i < carried) outputs.push_back(i);
    parameters.push_back(i + 1);
    initial.push_back(c.dy.Get(i) ? c.dy[i]
                                  : OpBuilder(b).ZerosLike(loop.input(i)));
  }
  const Region step =
      GradientRegion(b, *loop.regions()[0], outputs, parameters);
  if (!b.ok()) return {};

  // Only what the gradient reads, which leaves out sequences being filled in.
  std::vector<int> kept;
  for (int i = 0; i < carried; ++i) {
    if (!step->parameters()[i + 1].uses().empty()) kept.push_back(i);
  }
  const Values histories = RecordHistory(b, loop, kept);

  const Values found = EmitRepeated(
      b, count, initial, {}, [&](OpBuilder in, Value turn, const Values& sums) {
        const Value index = in.Sub(in.IntScalar(count - 1), turn);
        Values arguments = Chain(index, loop.inputs());
        for (size_t i = 0; i < kept.size(); ++i) {
          arguments[kept[i] + 1] = in.Gather(histories[i], index, 0);
        }
        Values next = in.builder().Inline(
            *step, Chain(arguments, Part(sums, 0, outputs.size())));
        for (size_t i = outputs.size(); i < next.size(); ++i) {
          next[i] = in.Add(sums[i], next[i]);
        }
        return next;
      });
  Values gradients(loop.input_count());
  for (size_t i = 0; i < parameters.size(); ++i) {
    gradients[parameters[i] - 1] = found.Get(i);
  }
  return gradients;
}

}  // namespace

void AddControlFlowOps(Registry& registry) {
  registry.AddOp({.key = std::string(op::kCall),
                  .inputs = {0, kVariadic},
                  .infer = InferCall,
                  .decompose = InlineCall});
  registry.AddOp({.key = std::string(op::kBranch),
                  .inputs = {1, kVariadic},
                  .infer = InferBranch,
                  .gradient = BranchGradient});
  OpDef loop = {.key = std::string(op::kStage),
                .inputs = {1, kVariadic},
                .attributes = "count:int",
                .infer = InferLoop,
                .may_overwrite = [](const Node&, int output, int input) {
                  return output == input;
                }};
  registry.AddOp(loop);
  loop.key = op::kLoop;
  loop.gradient = LoopGradient;
  registry.AddOp(loop);
}

}  // namespace benday
