#include "frontend/rows/row_flow.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "core/ir/builder.h"
#include "frontend/model_queries.h"
#include "ops/convolution/vocabulary.h"
#include "ops/graphcore/vocabulary.h"
#include "ops/vocabulary.h"

namespace benday {
namespace {

using Kind = RowFlow::Kind;
using Flows = std::vector<RowFlow>;

RowFlow Along(int64_t axis, int64_t step) { return {Kind::kRows, axis, step}; }
RowFlow Mixed(const Node& node) {
  return {.kind = Kind::kMixed, .mixer = &node};
}

// The flow of a value that is made of two, which `node` lines up.
RowFlow Join(RowFlow x, const RowFlow& y, const Node& node) {
  const bool learned = x.learned || y.learned;
  const bool scaled = x.scaled || y.scaled;
  const bool positional = x.positional || y.positional;
  if (x.kind == Kind::kShared || y.kind == Kind::kMixed) {
    x = y;
  } else if (x.kind != Kind::kMixed && y.kind != Kind::kShared &&
             (x.kind != y.kind || x.axis != y.axis || x.step != y.step)) {
    x = Mixed(node);
  }
  x.learned = learned;
  x.scaled = scaled;
  x.positional = positional;
  return x;
}

class Follower {
 public:
  Follower(const Registry& registry, Graph& graph, int64_t rows)
      : registry_(registry),
        graph_(graph),
        evaluator_(registry, graph),
        rows_(rows),
        flows_(graph.value_count()) {}

  Flows Run(const Flows& parameters) && {
    for (const Value parameter : graph_.parameters()) {
      flows_[parameter.id()] = parameters[parameter.index()];
    }
    for (const Node* node : graph_.nodes()) {
      const Flows outputs = node->regions().empty()
                                ? Flows(node->output_count(), Through(*node))
                                : ThroughRegions(*node);
      for (const Value output : node->outputs()) {
        flows_[output.id()] = outputs[output.index()];
      }
    }
    return std::move(flows_);
  }

 private:
  const RowFlow& Of(Value value) const { return flows_[value.id()]; }
  bool HasRows(Value value) const { return Of(value).kind == Kind::kRows; }

  RowFlow Through(const Node& node) {
    const bool any_rows = std::ranges::any_of(
        node.inputs(), [&](Value input) { return HasRows(input); });
    RowFlow flow;
    for (const Value input : node.inputs()) {
      RowFlow term = Of(input);
      term.positional |=
          (input.constant() != nullptr || input.is(VariableKind::kFrozen)) &&
          SpansRows(input);
      if (term.kind == Kind::kRows) {
        const RowFlow moved = Moved(node, input);
        term.kind = moved.kind;
        term.axis = moved.axis;
        term.step = moved.step;
        term.mixer = moved.mixer;
      } else if (any_rows && term.kind == Kind::kTotal) {
        const bool scales = input.size() == 1 &&
                            (node.is(op::kMul) ||
                             (node.is(op::kDiv) && input == node.input(1)));
        term.kind = scales ? Kind::kShared : Kind::kMixed;
        term.scaled = scales;
        term.mixer = scales ? nullptr : &node;
      }
      flow = Join(flow, term, node);
    }
    if (flow.kind != Kind::kRows) flow.scaled = false;
    flow.positional |= node.is(op::kWindowArgMax) ||
                       (node.is(op::kIota) && SpansRows(node.output()));
    flow.positional &= IsIndex(node.output());
    if (flow.kind == Kind::kRows && node.def().elementwise &&
        std::ranges::any_of(node.inputs(), [&](Value input) {
          return WeighsByPosition(input, flow.axis - node.output().rank());
        })) {
      return Mixed(node);
    }
    if (node.is(op::kMatMul) && node.input(0) == node.input(1) && any_rows) {
      flow = Join(flow, ThroughProduct(node, 1), node);
    }
    return flow;
  }

  static bool IsIndex(Value value) {
    return !IsFloat(value.dtype()) && value.dtype() != DType::kBool;
  }

  bool SpansRows(Value value) const {
    return IsIndex(value) &&
           std::ranges::any_of(value.shape(),
                               [&](int64_t size) { return size % rows_ == 0; });
  }

  // Whether it is a constant that differs along the axis that has the rows.
  bool WeighsByPosition(Value value, int64_t from_end) {
    if (Of(value).kind != Kind::kShared || Of(value).learned ||
        IsIndex(value) || value.dim(from_end) == 1) {
      return false;
    }
    const std::optional<Tensor> known = evaluator_.EvaluateIfConstant(value);
    if (!known) return false;
    const int64_t stride = StrideOf(value, value.rank() + from_end);
    const int64_t length = value.dim(from_end);
    // An axis that has more than the rows may have them outside or inside.
    const auto repeats = [&](int64_t step) {
      const int64_t bytes = stride * step * ByteWidth(value.dtype());
      const auto* elements = static_cast<const char*>(known->data());
      for (int64_t at = 0; at < known->bytes(); at += bytes * rows_) {
        if (std::memcmp(elements + at, elements + at + bytes,
                        bytes * (rows_ - 1)) != 0) {
          return false;
        }
      }
      return true;
    };
    return !repeats(1) && !repeats(length / rows_);
  }

  // Where the rows of `input` are in the outputs.
  RowFlow Moved(const Node& node, Value input) {
    const RowFlow from = Of(input);
    const RowFlow same = Along(from.axis, from.step);
    const Value output = node.output();
    const Attributes& attrs = node.attrs();
    const auto keep_if = [&](bool holds) { return holds ? same : Mixed(node); };
    if (node.def().elementwise || node.is(op::kBroadcast)) {
      return Along(from.axis + output.rank() - input.rank(), from.step);
    }
    if (node.is(op::kReshape)) {
      return AtStride(node, from.step * StrideOf(input, from.axis));
    }
    if (node.is(op::kTranspose)) {
      const Ints perm = attrs.GetInts("perm");
      return Along(std::ranges::find(perm, from.axis) - perm.begin(),
                   from.step);
    }
    if (node.is(op::kMatMul)) {
      return ThroughProduct(node, input == node.input(0) ? 0 : 1);
    }
    if (node.is(op::kGather)) return ThroughGather(node, input);
    if (node.is(op::kScatter)) return ThroughScatter(node, input);
    if (node.def().reduces) {
      if (std::ranges::count(attrs.GetInts("axes"), from.axis) == 0)
        return same;
      return node.is(op::kReduceSum) ? RowFlow{Kind::kTotal} : Mixed(node);
    }
    if (node.is(op::kL1Loss) && attrs.GetBool("total")) return {Kind::kTotal};
    if (IsOneOf(node.op(), {op::kSlice, op::kUnslice, op::kUpdateSlice})) {
      const int64_t period = from.step * rows_;
      const Ints steps = attrs.GetInts("steps", Ints(input.rank(), 1));
      return keep_if(attrs.GetInts("starts")[from.axis] % period == 0 &&
                     output.dim(from.axis) % period == 0 &&
                     steps[from.axis] == 1);
    }
    if (node.is(op::kConcat)) {
      return keep_if(std::ranges::all_of(node.inputs(), [&](Value piece) {
        return piece.dim(from.axis) % (from.step * rows_) == 0;
      }));
    }
    if (node.def().rowwise) {
      return keep_if(from.axis < input.rank() - 1);
    }
    if (node.def().per_example) {
      return keep_if(from.axis == 0 && input == node.input(0));
    }
    // The rest, a plugin's ops among them, are taken to leave an axis alone if
    // it keeps its size, and is the first or all others do too.
    return keep_if(output.shape() == input.shape() ||
                   (from.axis == 0 && output.dim(0) == input.dim(0)));
  }

  static int64_t StrideOf(Value value, int64_t axis) {
    return RowMajorStrides(value.shape())[axis];
  }

  // For an output in which the row changes after that many elements.
  RowFlow AtStride(const Node& node, int64_t elements) const {
    const Value output = node.output();
    for (int64_t axis = 0; axis < output.rank() && elements > 0; ++axis) {
      const int64_t stride = StrideOf(output, axis);
      if (stride > 0 && elements % stride == 0 &&
          output.dim(axis) % (elements / stride * rows_) == 0) {
        return Along(axis, elements / stride);
      }
    }
    return Mixed(node);
  }

  RowFlow ThroughProduct(const Node& node, int side) const {
    const Value factor = node.input(side);
    const RowFlow& from = Of(factor);
    const int64_t rank = node.output().rank();
    int64_t from_end = from.axis - factor.rank();
    if (from_end < -2) return Along(rank + from_end, from.step);
    if (node.attrs().GetBool(side == 0 ? "transpose_a" : "transpose_b")) {
      from_end = -3 - from_end;
    }
    if (from_end == (side == 0 ? -2 : -1)) {
      return Along(rank + from_end, from.step);
    }
    // Against anything but the same rows, a row counts by its position.
    return HasRows(node.input(1 - side)) ? RowFlow{Kind::kTotal} : Mixed(node);
  }

  RowFlow ThroughGather(const Node& node, Value input) {
    const RowFlow from = Of(input);
    const Value indices = node.input(1);
    const int64_t axis = node.attrs().GetInt("axis");
    if (input == indices) return Along(axis + from.axis, from.step);
    if (from.axis < axis) return Along(from.axis, from.step);
    if (from.axis > axis) {
      return Along(from.axis + indices.rank() - 1, from.step);
    }
    if (HasRows(indices)) {
      if (!Of(indices).positional) return Mixed(node);
      return Along(axis + Of(indices).axis, Of(indices).step);
    }
    const std::optional<Tensor> known = evaluator_.EvaluateIfConstant(indices);
    if (!known || known->size() == 0) return Mixed(node);
    const Ints picked = known->ToInts();
    const auto row_at = [&](int64_t i) {
      const int64_t position =
          picked[i] + (picked[i] < 0 ? input.dim(axis) : 0);
      return position / from.step % rows_;
    };
    int64_t run = 1;
    while (run < std::ssize(picked) && row_at(run) == 0) ++run;
    for (int64_t i = 0; i < std::ssize(picked); ++i) {
      if (row_at(i) != i / run % rows_) return Mixed(node);
    }
    return AtStride(node, run * StrideOf(input, axis));
  }

  RowFlow ThroughScatter(const Node& node, Value input) const {
    const RowFlow& from = Of(input);
    const Value target = node.input(0);
    const int64_t axis = node.attrs().GetInt("axis");
    const int64_t index_rank = node.input(1).rank();
    if (input == target || (input == node.input(2) && from.axis < axis)) {
      return Along(from.axis, from.step);
    }
    if (input == node.input(2) && from.axis >= axis + index_rank) {
      return Along(from.axis - index_rank + 1, from.step);
    }
    if (HasRows(node.input(1)) && !Of(node.input(1)).positional)
      return Mixed(node);
    if (HasRows(target) && Of(target).axis == axis) {
      return Along(axis, Of(target).step);
    }
    if (target.dim(axis) % rows_ != 0) return Mixed(node);
    return Along(axis, target.dim(axis) / rows_);
  }

  Flows ResultsOf(Graph& region, const Flows& arguments) const {
    const Flows inner = Follower(registry_, region, rows_).Run(arguments);
    Flows results;
    for (const Result& result : region.results()) {
      results.push_back(inner[result.value.id()]);
    }
    return results;
  }

  Flows ThroughRegions(const Node& node) const {
    Flows arguments;
    for (const Value input : node.inputs()) arguments.push_back(Of(input));
    if (node.is(op::kCall)) return ResultsOf(*node.regions()[0], arguments);
    if (node.is(op::kBranch)) {
      Flows outputs(node.output_count(), arguments[0]);
      arguments.erase(arguments.begin());
      for (const Region& region : node.regions()) {
        const Flows results = ResultsOf(*region, arguments);
        for (size_t i = 0; i < outputs.size(); ++i) {
          outputs[i] = Join(outputs[i], results[i], node);
        }
      }
      return outputs;
    }
    if (!node.is(op::kLoop)) return Flows(node.output_count(), Mixed(node));
    // Joining only ever adds to a flow, so this ends.
    arguments.insert(arguments.begin(), RowFlow());
    for (Flows before; before != arguments;) {
      before = arguments;
      const Flows results = ResultsOf(*node.regions()[0], arguments);
      for (int i = 0; i < node.output_count(); ++i) {
        RowFlow& carried = arguments[i + 1];
        if (carried.kind != Kind::kMixed) {
          carried = Join(carried, results[i], node);
        }
      }
    }
    return {arguments.begin() + 1, arguments.begin() + 1 + node.output_count()};
  }

  const Registry& registry_;
  Graph& graph_;
  Builder evaluator_;
  int64_t rows_;
  Flows flows_;
};

}  // namespace

std::vector<RowFlow> FollowRows(const Registry& registry, Graph& graph,
                                const std::set<std::string>& inputs,
                                int64_t rows) {
  Flows parameters;
  for (const Value parameter : graph.parameters()) {
    parameters.push_back(inputs.contains(parameter.name()) ? Along(0, 1)
                                                           : RowFlow());
    parameters.back().learned =
        parameter.variable() != nullptr && !parameter.is(VariableKind::kFrozen);
  }
  return Follower(registry, graph, rows).Run(parameters);
}

}  // namespace benday
