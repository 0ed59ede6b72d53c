// If, Loop and Scan, as regions of the IR's branch and loop.

#include <algorithm>
#include <cstdint>
#include <functional>
#include <iterator>
#include <limits>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "core/model/model.h"
#include "core/plugin/optimizer.h"
#include "ops/onnx/containers.h"
#include "ops/onnx/rule.h"
#include "ops/regions.h"

namespace benday::onnx_ops {
namespace {

using Closure = Builder::Closure;

// The most iterations of a Loop that are written out one after another.
constexpr int64_t kMaxUnrolled = 4096;

Values ResultsOf(const Closure& closure) {
  Values values;
  for (const Result& result : closure.region->results()) {
    values.push_back(result.value);
  }
  return values;
}

Values Call(OpBuilder b, const Closure& closure, const Values& arguments) {
  return b.builder().Inline(*closure.region,
                            Chain(arguments, closure.captures));
}

std::optional<bool> ConstantTruth(OpBuilder b, Value condition) {
  const std::optional<Tensor> known = b.builder().EvaluateIfConstant(condition);
  if (!known || known->size() != 1) return std::nullopt;
  return known->DoubleAt(0) != 0;
}

Value Condition(OpBuilder b, Value x) {
  if (x.dtype() == DType::kBool && x.size() == 1) return b.Reshape(x, {});
  return b.Fail("a condition must be one bool, not ", x.type().ToString());
}

Closure Block(OpBuilder b, const std::function<Values(OpBuilder)>& body) {
  return b.builder().BuildRegion(
      {}, [&](Builder& inner, const Values&) { return body(inner); });
}

// Both regions of a branch take the same values, so each gets all captures.
Values Branch(OpBuilder b, Value condition, const Closure& first,
              const Closure& second) {
  if (!b.ok()) return {};
  const Values captures = Chain(first.captures, second.captures);
  const auto region = [&](const Closure& closure, int64_t from) {
    const auto body = [&](Builder& inner, const Values& parameters) {
      return inner.Inline(
          *closure.region,
          Part(parameters, from, from + std::ssize(closure.captures)));
    };
    return b.builder().BuildRegion(TypesOf(captures), body).region;
  };
  return b.builder().EmitAll(
      op::kBranch, Chain(condition, captures), {},
      {region(first, 0), region(second, std::ssize(first.captures))});
}

Values If(OpBuilder b, const Node& node) {
  Value condition = Condition(b, node.input());
  const auto side = [&](OpBuilder inner, bool truth) {
    return Subgraph(inner, node, truth ? "then_branch" : "else_branch", {});
  };
  if (const std::optional<bool> truth = ConstantTruth(b, condition)) {
    return side(b, *truth);
  }
  // A branch needs sides of one type, whose shapes do not depend on data.
  std::vector<Closure> sides;
  for (const bool truth : {true, false}) {
    bool gives_tensors = true;
    const absl::StatusOr<Closure> closure =
        b.builder().TryRegion({}, [&](Builder& inner, const Values&) {
          const Values results = side(inner, truth);
          gives_tensors = std::ranges::none_of(results, IsContainer);
          return results;
        });
    if (!closure.ok() && TagOf(closure.status()) != kUnknownValueTag) {
      // The error already names its node.
      const Origin origin = b.builder().origin();
      b.builder().set_origin({});
      b.builder().FailWith(closure.status());
      b.builder().set_origin(origin);
      return {};
    }
    if (closure.ok() && gives_tensors) sides.push_back(*closure);
  }
  if (sides.size() == 2 &&
      TypesOf(ResultsOf(sides[0])) == TypesOf(ResultsOf(sides[1]))) {
    return Branch(b, condition, sides[0], sides[1]);
  }
  return side(b, KnownInt(b, condition,
                          "a condition whose branches differ in shape") != 0);
}

// One run of a Loop's body, which is reached only if the condition holds.
// Returns the next condition, the next state and the scanned values.
Values Iterate(OpBuilder b, const Node& node, Value index,
               const Values& state) {
  Value proceed = b.Scalar(DType::kBool, 1);
  Values results = Subgraph(b, node, "body", Chain({index, proceed}, state));
  if (!Require(b, results.size() > state.size(),
               "the body must return a condition and each carried value")) {
    return {};
  }
  const bool counts_only = node.input(0) && !node.input(1);
  results[0] = counts_only ? proceed : Condition(b, results[0]);
  return results;
}

// For a loop whose shapes or end depend on the iteration.
Values Unroll(OpBuilder b, const Node& node, int64_t trips, Value condition) {
  Values state = Part(node.inputs(), 2);
  const int64_t carried = std::ssize(state);
  std::vector<Values> scans;
  for (int64_t i = 0; i < trips && b.ok(); ++i) {
    Values kept = state;
    for (const Values& scan : scans) kept.push_back(scan.back());
    const std::optional<Tensor> proceed = b.builder().Evaluate(
        condition, "the condition of a Loop whose shapes change", kept);
    if (!proceed || proceed->DoubleAt(0) == 0) break;
    if (i == kMaxUnrolled) {
      return b.builder().FailWith(
          Unsupported("a Loop whose shapes change, or that holds sequences, "
                      "must end within ",
                      kMaxUnrolled, " iterations"));
    }
    const Values results = Iterate(b, node, b.IntScalar(i), state);
    condition = results.Get(0);
    state = Part(results, 1, 1 + carried);
    const Values scanned = Part(results, 1 + carried);
    scans.resize(scanned.size());
    for (size_t j = 0; j < scanned.size(); ++j) {
      scans[j].push_back(
          b.Reshape(scanned[j], Join({{1}, scanned[j].shape()})));
    }
  }
  for (const Values& scan : scans) state.push_back(b.Concat(scan, 0));
  return state;
}

// Runs all `trips`, and skips the body in those after the condition has failed.
Values LoopWhile(OpBuilder b, const Closure& body, int64_t trips,
                 const Values& condition_and_state) {
  const auto step = [&](OpBuilder inner, Value index, const Values& carried) {
    const Closure run = Block(inner, [&](OpBuilder side) {
      return Call(side, body, Chain(index, Part(carried, 1)));
    });
    return Branch(inner, carried[0], run,
                  Block(inner, [&](OpBuilder) { return carried; }));
  };
  return Part(Recur(b, trips, condition_and_state, step), 1);
}

// Runs the loop until it ends, under ever larger bounds, to count its turns.
int64_t CountTurns(OpBuilder b, const Closure& body, int64_t trips,
                   Value condition, const Values& state) {
  constexpr int64_t kFirstBound = 64;
  constexpr int64_t kGrowth = 16;
  const int64_t carried = std::ssize(state);
  const Values counted = Chain(state, b.IntScalar(0));
  const Closure counting = b.builder().BuildRegion(
      IndexAnd(counted), [&](Builder& inner, const Values& parameters) {
        const Values results =
            Call(inner, body, Part(parameters, 0, 1 + carried));
        return Chain(Part(results, 0, 1 + carried),
                     OpBuilder(inner).Add(parameters.back(), 1));
      });
  for (int64_t bound = kFirstBound; bound <= kMaxExtent && b.ok();
       bound *= kGrowth) {
    const Values last = LoopWhile(b, counting, std::min(bound, trips),
                                  Chain(condition, counted));
    const int64_t turns =
        KnownInt(b, last.Get(carried), "the number of its turns");
    if (turns < bound) return turns;
  }
  b.Fail("it does not end within the limit of ", kMaxExtent, " iterations");
  return 0;
}

Values Loop(OpBuilder b, const Node& node) {
  const Values state = Part(node.inputs(), 2);
  const int64_t carried = std::ssize(state);
  int64_t trips = std::numeric_limits<int64_t>::max();
  if (node.input(0)) {
    trips = std::max<int64_t>(KnownInt(b, node.input(0), "the trip count"), 0);
  }
  Value condition =
      node.input(1) ? Condition(b, node.input(1)) : b.Scalar(DType::kBool, 1);
  if (!b.ok()) return {};
  if (std::ranges::any_of(state, IsContainer)) {
    return Unroll(b, node, trips, condition);
  }

  // This fails if the body needs a known index.
  bool never_stops = false;
  bool gives_tensors = true;
  const absl::StatusOr<Closure> body = b.builder().TryRegion(
      IndexAnd(state), [&](Builder& inner, const Values& parameters) {
        Values results =
            Iterate(inner, node, parameters[0], Part(parameters, 1));
        never_stops = inner.ok() && ConstantTruth(inner, results[0]) == true;
        gives_tensors = std::ranges::none_of(results, IsContainer);
        return results;
      });
  if (!body.ok() || !gives_tensors ||
      TypesOf(Part(ResultsOf(*body), 1, 1 + carried)) != TypesOf(state)) {
    return Unroll(b, node, trips, condition);
  }
  const bool scans = std::ssize(ResultsOf(*body)) > 1 + carried;
  if (never_stops &&
      (scans || trips > kMaxExtent || ConstantTruth(b, condition))) {
    if (KnownInt(b, condition, "the first condition") == 0) trips = 0;
    Require(b, trips <= kMaxExtent, "it does not end within the limit of ",
            kMaxExtent, " iterations");
  } else if (scans || trips > kMaxExtent) {
    trips = CountTurns(b, *body, trips, condition, state);
  } else {
    return LoopWhile(b, *body, trips, Chain(condition, state));
  }
  return Recur(b, trips, state,
               [&](OpBuilder inner, Value index, const Values& now) {
                 return Part(Call(inner, *body, Chain(index, now)), 1);
               });
}

// Element `index` of a list that may be absent, and then stands for zeros.
int64_t EntryOf(OpBuilder b, const Node& node, std::string_view name,
                size_t index, size_t count) {
  const Ints entries = node.attrs().GetInts(name, Ints(count));
  return Require(b, entries.size() == count, name, " must have ", count,
                 " elements")
             ? entries[index]
             : 0;
}

// The entries of `stack`, end to end along their own `axis`.
Value Concatenated(OpBuilder b, Value stack, int64_t axis) {
  axis = Axis(b, axis, stack.rank() - 1);
  Shape shape = Dims(stack, 1);
  shape[axis] *= stack.dim(0);
  return b.Reshape(b.MoveAxis(stack, 0, axis), shape);
}

// `inputs` are the initial state, and then the sequences. Past the optional
// `length`, the state stays and the scanned outputs are zero.
Values ScanSequences(OpBuilder b, const Node& node, const Values& inputs,
                     Value length = {}) {
  const int64_t count = node.attrs().GetInt("num_scan_inputs");
  if (!Require(b, count >= 1 && count <= std::ssize(inputs),
               "num_scan_inputs must be from 1 to ", inputs.size())) {
    return {};
  }
  const int64_t carried = std::ssize(inputs) - count;
  const char* directions =
      node.attrs().Has("directions") ? "directions" : "scan_input_directions";
  const bool keeps_axes = node.attrs().GetBool(kPopartAttribute);
  Values sequences = Part(inputs, carried);
  Ints axes;
  for (int64_t i = 0; i < count; ++i) {
    Value x = sequences[i];
    const int64_t axis = EntryOf(b, node, "scan_input_axes", i, count);
    x = b.MoveAxis(x, axes.emplace_back(Axis(b, axis, x.rank())), 0);
    if (EntryOf(b, node, directions, i, count) != 0) {
      x = length ? b.Gather(x, b.Sub(b.Sub(length, 1), b.Iota(x.dim(0))), 0)
                 : Flip(b, x, 0);
    }
    sequences[i] = x;
    Require(b, x.dim(0) == sequences[0].dim(0),
            "the scanned inputs must be equally long");
  }
  const auto step = [&](OpBuilder inner, Value index, Values arguments) {
    for (int64_t i = 0; i < count; ++i) {
      arguments.push_back(
          keeps_axes
              ? inner.MoveAxis(
                    inner.Gather(sequences[i], inner.Reshape(index, {1}), 0), 0,
                    axes[i])
              : inner.Gather(sequences[i], index, 0));
    }
    Values next = Subgraph(inner, node, "body", arguments);
    for (int64_t i = 0; length && i < std::ssize(next); ++i) {
      next[i] = inner.Select(inner.Less(index, length), next[i],
                             i < carried ? Operand(arguments[i]) : Operand(0));
    }
    return next;
  };
  Values results =
      Recur(b, sequences[0].dim(0), Part(inputs, 0, carried), step);
  const int64_t outputs = std::ssize(results) - carried;
  for (int64_t i = 0; i < outputs; ++i) {
    Value& y = results[carried + i];
    if (EntryOf(b, node, "scan_output_directions", i, outputs) != 0) {
      y = Flip(b, y, 0);
    }
    const int64_t axis = EntryOf(b, node, "scan_output_axes", i, outputs);
    y = keeps_axes && y.rank() > 1 ? Concatenated(b, y, axis)
                                   : b.MoveAxis(y, 0, Axis(b, axis, y.rank()));
  }
  return results;
}

// At opset 8, everything has a batch axis in front.
Values Scan(OpBuilder b, const Node& node) {
  if (Opset(node) >= 9) return ScanSequences(b, node, node.inputs());
  const Values batches = Part(node.inputs(), 1);
  const int64_t size = node.input(1).dim(0);
  Value lengths = node.input(0);
  if (lengths && RequireShape(b, lengths, {size}, "sequence_lens")) {
    lengths =
        CheckRange(b, lengths, 0, batches.Get(batches.size() - 1).dim(1) + 1,
                   "sequence length");
  }
  const auto item = [&](OpBuilder inner, Value index, Values inputs) {
    for (Value x : batches) {
      Require(inner, x.dim(0) == size, "the inputs must have one batch size");
      inputs.push_back(inner.Gather(x, index, 0));
    }
    return ScanSequences(inner, node, inputs,
                         lengths ? inner.Gather(lengths, index, 0) : Value());
  };
  return Recur(b, size, {}, item);
}

// Random ops are keyed by the session's step. Giving each iteration a step of
// its own keeps a loop from drawing the same values every time.
Closure WithOwnStep(OpBuilder b, Closure closure, Value index) {
  constexpr int64_t kStepSpacing = 0x5851F42D4C957F2D;
  for (Value& capture : closure.captures) {
    if (capture.kind() == ValueKind::kVariable &&
        capture.name() == kStepVariable) {
      capture = b.Mul(b.Add(b.Mul(capture, b.IntScalar(kStepSpacing)), index),
                      b.IntScalar(kStepSpacing));
    }
  }
  return closure;
}

}  // namespace

Values Subgraph(OpBuilder b, const Node& node, std::string_view name,
                const Values& arguments) {
  const ModelGraph& graph = *node.attrs().GetGraph(name);
  ImportContext* context = b.builder().context();
  const size_t needed = graph.RequiredInputs().size();
  if (!Require(b, context != nullptr, "subgraphs need a model") ||
      !Require(b, needed == arguments.size(), name, " has ", needed,
               " inputs, but is given ", arguments.size()) ||
      !Require(b, std::ranges::count(arguments, Value()) == 0,
               "an input is missing")) {
    return {};
  }
  return context->Inline(b.builder(), graph, arguments);
}

Values Recur(OpBuilder b, int64_t count, const Values& initial,
             const Step& step) {
  if (!b.ok()) return {};
  const int64_t carried = std::ssize(initial);
  // The step comes first, as only it can tell the types of what is stacked.
  const Closure once = b.builder().BuildRegion(
      IndexAnd(initial), [&](Builder& inner, const Values& parameters) {
        return step(inner, parameters[0], Part(parameters, 1));
      });
  if (!b.ok() ||
      !Require(b,
               TypesOf(Part(ResultsOf(once), 0, carried)) == TypesOf(initial),
               "the body must keep the types and shapes of its state")) {
    return {};
  }
  Values inputs = initial;
  for (Value item : Part(ResultsOf(once), carried)) {
    inputs.push_back(b.Full({item.dtype(), Join({{count}, item.shape()})}, 0));
  }
  const auto body = [&](OpBuilder inner, Value index, const Values& now) {
    Values results = Call(inner, WithOwnStep(inner, once, index),
                          Chain(index, Part(now, 0, carried)));
    for (int64_t i = carried; i < std::ssize(results); ++i) {
      results[i] = inner.Scatter(now.Get(i), index, results[i], 0, "assign");
    }
    return results;
  };
  return EmitRepeated(b.builder(), count, inputs, {}, body);
}

OnnxOps ControlFlowOps() {
  return {
      {"If", {1}, "then_branch:graph else_branch:graph", If},
      {"Loop", {0, kVariadic}, "body:graph", Loop},
      {"Scan",
       {0, kVariadic},
       "body:graph directions:ints? num_scan_inputs:int scan_input_axes:ints? "
       "scan_input_directions:ints? scan_output_axes:ints? "
       "scan_output_directions:ints? popart:int?",
       Scan},
  };
}

}  // namespace benday::onnx_ops
