#include "ops/primitives/region_gradients.h"

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include "ops/backpropagate.h"
#include "ops/op_builder.h"
#include "ops/regions.h"

namespace benday {
namespace {

// The items at `positions`.
Values Pick(const Values& values, const std::vector<int>& positions) {
  Values picked;
  for (int position : positions) picked.push_back(values.Get(position));
  return picked;
}

// A region that gives the gradients of the parameters of `forward` at `inputs`.
// It takes those parameters, the last `known` results, which it then need not
// recompute, and the gradients of the results at `outputs`.
Region GradientRegion(Builder& b, const Graph& forward,
                      const std::vector<int>& outputs,
                      const std::vector<int>& inputs, size_t known = 0) {
  const size_t count = forward.parameters().size();
  Types types = TypesOf(forward.parameters());
  for (const Result& result : absl::MakeSpan(forward.results()).last(known)) {
    types.push_back(result.value.type());
  }
  for (int i : outputs) types.push_back(forward.results()[i].value.type());
  Values results;
  Region region =
      b.BuildRegion(types, [&](Builder& inner, const Values& parameters) {
         results = inner.Inline(forward, Part(parameters, 0, count));
         const Values sources = Pick(parameters, inputs);
         Values gradients =
             Backpropagate(inner, Pick(results, outputs),
                           Part(parameters, count + known), sources);
         for (size_t i = 0; i < sources.size(); ++i) {
           if (gradients[i]) continue;
           gradients[i] = OpBuilder(inner).ZerosLike(sources[i]);
         }
         return gradients;
       }).region;
  region->EraseUnused();
  for (size_t i = 0; b.ok() && i < known; ++i) {
    region->ReplaceAllUses(results[results.size() - known + i],
                           region->parameters()[count + i]);
  }
  region->EraseUnused();
  return region;
}

// Zeros, with room for a value of `type` from each of `count` runs.
Value NewStack(OpBuilder b, int64_t count, TensorType type) {
  type.shape.insert(type.shape.begin(), count);
  return b.Full(type, 0);
}

// A product that is far larger than its factors would fill the memory.
bool IsWorthKeeping(const Node& node) {
  constexpr int64_t kMaxGrowth = 8;
  return node.is(op::kMatMul) &&
         node.output().size() / kMaxGrowth <=
             std::min(node.input(0).size(), node.input(1).size());
}

// Keeping a product with its terms added spares the gradient those too.
Value WithTerms(Value product) {
  while (product.has_one_use()) {
    const Node* user = product.uses()[0].user;
    if (user == nullptr || !user->is(op::kAdd) ||
        user->output().type() != product.type()) {
      break;
    }
    product = user->output();
  }
  return product;
}

// `body`, with the products that are worth keeping as further results.
Region WithProducts(Builder& b, const Graph& body) {
  const auto expose = [&](Builder& inner, const Values& parameters) {
    Values results = inner.Inline(body, parameters);
    for (const Node* node : inner.graph().nodes()) {
      if (IsWorthKeeping(*node)) results.push_back(WithTerms(node->output()));
    }
    return results;
  };
  return b.BuildRegion(TypesOf(body.parameters()), expose).region;
}

// Replaces `loop` with one that runs `body`, from WithProducts(), and returns
// the history of each parameter of `step` at `kept`.
Values RecordHistory(Builder& b, const Node& loop, const Graph& body,
                     const Graph& step, const std::vector<int>& kept) {
  if (kept.empty()) return {};
  const int64_t count = loop.attrs().GetInt("count");
  const int carried = loop.output_count();
  const Origin origin = b.origin();
  b.set_origin(loop.origin());
  b.InsertBefore(loop.output().producer());

  Values initial = Part(loop.inputs(), 0, carried);
  for (int i : kept) {
    initial.push_back(NewStack(b, count, step.parameters()[i].type()));
  }
  const Values outputs = EmitRepeated(
      b, count, initial, {}, [&](OpBuilder in, Value index, const Values& now) {
        const Values arguments = Chain(Chain(index, Part(now, 0, carried)),
                                       Part(loop.inputs(), carried));
        Values histories = Part(now, carried);
        const auto record = [&](const Values& values, int first) {
          for (size_t i = 0; i < kept.size(); ++i) {
            if (const Value value = values.Get(kept[i] - first)) {
              histories[i] =
                  in.Scatter(histories[i], index, value, 0, "assign");
            }
          }
        };
        // First, so that the body can still overwrite what it carries.
        record(arguments, 0);
        Values results = in.builder().Inline(body, arguments);
        if (!in.ok()) return now;
        record(Part(results, carried), loop.input_count() + 1);
        results.resize(carried);
        return Chain(results, histories);
      });
  b.InsertBefore(nullptr);
  b.set_origin(origin);
  if (!b.ok()) return Values(kept.size());
  for (int i = 0; i < carried; ++i) {
    b.graph().ReplaceAllUses(loop.output(i), outputs[i]);
  }
  return Part(outputs, carried);
}

// Whether a term of a weight's gradient is a product over so few rows that
// adding it to the sum costs about as much as computing it.
bool IsShallowProduct(Value term) {
  constexpr int64_t kMaxRows = 128;
  const Node* product = term.producer();
  if (product == nullptr || !product->is(op::kMatMul) || term.rank() != 2 ||
      !product->attrs().GetBool("transpose_a") ||
      product->attrs().GetBool("transpose_b")) {
    return false;
  }
  const Value x = product->input(0);
  return x.dim(0) <= kMaxRows &&
         x.size() + product->input(1).size() <= term.size();
}

// Makes `step` give the two factors of each shallow product among its results
// from `first` on, in place of the product. Returns which those were.
std::vector<bool> SplitShallowProducts(Graph& step, size_t first) {
  std::vector<bool> split;
  std::vector<Result> results;
  for (const Result& result : step.results()) {
    split.push_back(split.size() >= first && IsShallowProduct(result.value));
    for (Value value :
         split.back() ? result.value.producer()->inputs() : result.value) {
      results.push_back({value});
    }
  }
  step.SetResults(std::move(results));
  step.EraseUnused();
  return split;
}

// Whether the sum of `term` over `count` runs is the stack of `factor`, as the
// gradient of a sequence is if each run reads its own row.
bool SumsToStackOf(Value term, Value factor, int64_t count) {
  const Node* scatter = term.producer();
  if (scatter == nullptr || !scatter->is(op::kScatter)) return false;
  const Node* fill = scatter->ProducerOf(0, op::kBroadcast);
  return fill != nullptr && fill->input().scalar() == 0.0 &&
         scatter->input(1) == term.graph()->parameters()[0] &&
         scatter->input(2) == factor && term.dim(0) == count &&
         scatter->attrs().GetInt("axis") == 0 &&
         scatter->attrs().GetString("combine") == "add";
}

// Such a result of `step` from `first` on, for the factor at `at`, or else
// `at`.
int SourceOfStack(const Graph& step, const std::vector<bool>& stacked, int at,
                  size_t first, int64_t count) {
  const std::vector<Result>& results = step.results();
  for (size_t i = first; i < results.size(); ++i) {
    if (!stacked[i] &&
        SumsToStackOf(results[i].value, results[at].value, count))
      return static_cast<int>(i);
  }
  return at;
}

// The sum of the products of all runs, as one deep product.
Value SumOfProducts(OpBuilder b, Value x_stack, Value y_stack) {
  const int64_t rows = x_stack.dim(0) * x_stack.dim(1);
  return b.MatMul(b.Reshape(x_stack, {rows, x_stack.dim(2)}),
                  b.Reshape(y_stack, {rows, y_stack.dim(2)}), true);
}

}  // namespace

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

// A loop that runs the body's gradient from the last index to the first. It
// carries the gradients of the carried values, and sums those of the others.
Values LoopGradient(Builder& b, const Node& loop, const Cotangents& c) {
  const int64_t count = loop.attrs().GetInt("count");
  const int carried = loop.output_count();
  std::vector<int> outputs;
  std::vector<int> parameters;
  for (int i = 0; i < loop.input_count(); ++i) {
    if (i < carried ? !IsFloat(loop.input(i).dtype()) : !c.wanted[i]) continue;
    if (i < carried) outputs.push_back(i);
    parameters.push_back(i + 1);
  }
  const Region body = WithProducts(b, *loop.regions()[0]);
  if (!b.ok()) return {};
  const int products = static_cast<int>(body->results().size()) - carried;
  const Region step = GradientRegion(b, *body, outputs, parameters, products);
  if (!b.ok()) return {};
  const std::vector<bool> split = SplitShallowProducts(*step, outputs.size());

  // Only what the gradient reads, which leaves out sequences being filled in.
  std::vector<int> kept;
  const int forward_arguments = 1 + loop.input_count() + products;
  for (int i = 1; i < forward_arguments; ++i) {
    const bool varies = i <= carried || i > loop.input_count();
    if (varies && !step->parameters()[i].uses().empty()) kept.push_back(i);
  }
  const Values histories = RecordHistory(b, loop, *body, *step, kept);

  // For each result of the step.
  std::vector<bool> stacked;
  Values starts;
  for (size_t i = 0; i < parameters.size(); ++i) {
    stacked.insert(stacked.end(), split[i] ? 2 : 1, split[i]);
    starts.resize(stacked.size(), c.dy.Get(parameters[i] - 1));
  }
  // A factor whose stack exists anyway needs none of its own.
  Values totals(stacked.size());
  std::vector<int> sources;  // The result whose total it takes.
  std::vector<int> own;      // Those that the loop carries.
  Values initial;
  for (int at = 0; at < std::ssize(stacked); ++at) {
    const Value result = step->results()[at].value;
    sources.push_back(
        stacked[at] ? SourceOfStack(*step, stacked, at, outputs.size(), count)
                    : at);
    for (size_t i = 0; stacked[at] && i < kept.size(); ++i) {
      if (step->parameters()[kept[i]] == result) totals[at] = histories[i];
    }
    if (totals[at] || sources[at] != at) continue;
    own.push_back(at);
    if (stacked[at]) {
      initial.push_back(NewStack(b, count, result.type()));
    } else {
      initial.push_back(starts[at] ? starts[at]
                                   : OpBuilder(b).ZerosLike(result));
    }
  }
  const Values found = EmitRepeated(
      b, count, initial, {}, [&](OpBuilder in, Value turn, const Values& sums) {
        const Value index = in.Sub(in.IntScalar(count - 1), turn);
        Values arguments = Chain(index, loop.inputs());
        arguments.resize(forward_arguments);
        for (size_t i = 0; i < kept.size(); ++i) {
          arguments[kept[i]] = in.Gather(histories[i], index, 0);
        }
        Values next =
            Pick(in.builder().Inline(
                     *step, Chain(arguments, Part(sums, 0, outputs.size()))),
                 own);
        for (size_t i = outputs.size(); i < next.size(); ++i) {
          next[i] = stacked[own[i]]
                        ? in.Scatter(sums[i], index, next[i], 0, "assign")
                        : in.Add(sums[i], next[i]);
        }
        return next;
      });
  for (size_t i = 0; i < own.size(); ++i) totals[own[i]] = found.Get(i);
  totals = Pick(totals, sources);
  Values gradients(loop.input_count());
  for (size_t i = 0, at = 0; i < parameters.size(); at += split[i++] ? 2 : 1) {
    gradients[parameters[i] - 1] =
        split[i] ? SumOfProducts(b, totals[at], totals[at + 1]) : totals[at];
  }
  return gradients;
}

}  // namespace benday
