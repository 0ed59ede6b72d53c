// Divides the rows of a recurrent layer's batch among the threads, for its
// whole loop. A turn is too short to share out kernel by kernel: the threads
// would spend it on passing their results to each other.
//
// The new loop has a run for each turn and chain, and is marked as in
// ops/vocabulary.h. Each carried value holds the chains' pieces along its first
// axis, so a run only reads and writes some rows of it.

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "backends/cpu/backend.h"
#include "backends/cpu/gemm/gemm.h"
#include "backends/cpu/passes/passes.h"
#include "backends/cpu/threads.h"
#include "backends/host/host_backend.h"
#include "core/ir/rewrite.h"
#include "ops/op_builder.h"
#include "ops/regions.h"
#include "patterns/cut.h"

namespace benday::cpu {
namespace {

// Besides Cut's: [turns, rows, ...], of which a run takes or gives one turn.
constexpr int64_t kStack = -3;

// Whether the use takes or gives one turn of a stack.
bool IsTurnOf(const Use& use, Value stack) {
  const Node* node = use.user;
  if (node == nullptr || use.index != 0) return false;
  const bool gives = node->is(op::kScatter) && node->output().has_one_use() &&
                     node->output().uses()[0].user == nullptr &&
                     node->output().uses()[0].index + 1 == stack.index();
  return (gives || node->is(op::kGather)) && node->input(1).rank() == 0 &&
         node->attrs().GetInt("axis") == 0;
}

// On which axis each value of a body has the batch's rows.
class RowCuts {
 public:
  // Absent if rows affect each other, but for sums over all of them.
  static std::optional<RowCuts> Find(const Graph& body, int64_t rows,
                                     int64_t chains) {
    RowCuts cuts(body, rows, chains);
    for (const Node* node : body.nodes()) {
      if (!cuts.Follow(*node)) return std::nullopt;
    }
    for (const Result& result : body.results()) {
      const int64_t own = cuts.Of(result.tied_to);
      const int64_t given = cuts.Of(result.value);
      // Our own scatter, which takes these, leaves the other rows alone.
      const bool is_f32 = result.value.dtype() == DType::kF32;
      if (own == Cut::kWhole || !Serves(given, own) || !is_f32) {
        return std::nullopt;
      }
    }
    return cuts;
  }

  int64_t Of(Value value) const {
    const auto found = axes_.find(value.id());
    return found != axes_.end() ? found->second : Cut::kWhole;
  }

  // Null for a node that works on whole values, a stack or a sum.
  const Cut* Of(const Node& node) const {
    const auto found = cuts_.find(node.id());
    return found != cuts_.end() ? &found->second : nullptr;
  }

 private:
  RowCuts(const Graph& body, int64_t rows, int64_t chains)
      : body_(body), chains_(chains) {
    for (const Value value : Part(body.parameters(), 1)) {
      const auto is_turn = [&](const Use& use) { return IsTurnOf(use, value); };
      if (value.rank() >= 2 && value.dim(1) == rows &&
          std::ranges::all_of(value.uses(), is_turn)) {
        axes_[value.id()] = kStack;
      } else if (value.index() <= std::ssize(body.results()) &&
                 value.rank() > 0 && value.dim(0) == rows) {
        axes_[value.id()] = 0;
      }
    }
  }

  // A chain can take its rows of a whole value.
  static bool Serves(int64_t given, int64_t needed) {
    return given == needed || (given == Cut::kWhole && needed == 0);
  }

  bool Follow(const Node& node) {
    if (!host::CanRunSideBySide(node) || node.is(op::kDropout) ||
        node.is(op::kAttention)) {
      return false;
    }
    const Values& inputs = node.inputs();
    const auto cut = std::ranges::find_if(
        inputs, [&](Value input) { return Of(input) != Cut::kWhole; });
    // Each chain would repeat it.
    if (cut == inputs.end()) return node.def().effort != Effort::kProduct;
    if (Of(inputs[0]) == kStack) {
      axes_[node.output().id()] = node.is(op::kGather) ? 0 : kStack;
      return Of(inputs[1]) == Cut::kWhole &&
             (node.is(op::kGather) || Serves(Of(inputs[2]), 0));
    }
    if (std::ranges::any_of(
            inputs, [&](Value input) { return Of(input) == Cut::kSummed; })) {
      return FollowSum(node);
    }
    return FollowRows(node, static_cast<int>(cut - inputs.begin()));
  }

  // A sum over the rows may only be added to a carried one, as for the gradient
  // of a bias.
  bool FollowSum(const Node& node) {
    const Value output = node.output();
    axes_[output.id()] = Cut::kSummed;
    if (node.is(op::kReshape)) return true;
    if (!node.is(op::kAdd)) return false;
    const Value total = node.input(0);
    if (!total.is_parameter() || total.index() == 0 ||
        total.index() > std::ssize(body_.results())) {
      return false;
    }
    axes_[total.id()] = Cut::kSummed;
    return total.has_one_use() && output.has_one_use() &&
           body_.results()[total.index() - 1].value == output &&
           node.input(1).type() == total.type();
  }

  bool FollowRows(const Node& node, int input) {
    const bool sums_rows = node.is(op::kMatMul) && node.output().rank() == 2 &&
                           node.attrs().GetBool("transpose_a") &&
                           !node.attrs().GetBool("transpose_b");
    const std::optional<Cut> cut =
        sums_rows ? Cut{{0, 0}, Cut::kSummed}
                  : FollowCut(node, input, Of(node.input(input)), chains_);
    if (!cut) return false;
    for (int i = 0; i < node.input_count(); ++i) {
      if (!Serves(Of(node.input(i)), cut->inputs[i])) return false;
    }
    for (const Value output : node.outputs()) axes_[output.id()] = cut->output;
    cuts_[node.id()] = *cut;
    return true;
  }

  const Graph& body_;
  int64_t chains_;
  std::map<int, int64_t> axes_;  // By the ids of values.
  std::map<int, Cut> cuts_;      // By those of nodes.
};

// From [rows, ...] to [chains, rows of each, ...], or likewise from a stack to
// [turns * chains, rows of each, ...].
Value InPieces(OpBuilder b, Value value, int64_t axis, int64_t chains) {
  if (axis == Cut::kWhole) return value;
  Shape shape = value.shape();
  if (axis != kStack) shape.insert(shape.begin(), 1);
  shape[0] *= chains;
  if (axis == Cut::kSummed) return b.Full({value.dtype(), shape}, 0);
  shape[1] /= chains;
  return b.Reshape(value, shape);
}

// Emits one run: a turn of the body, on the rows of one chain.
class ChainEmitter {
 public:
  ChainEmitter(OpBuilder b, const RowCuts& cuts, int64_t chains, Value index)
      : b_(b),
        cuts_(cuts),
        chains_(chains),
        turn_(b.Div(index, chains)),
        chain_(b.Rem(index, chains)) {}

  // `pieces` are the loop's inputs, from InPieces().
  Values Emit(const Graph& body, const Values& pieces) {
    copies_[body.parameters()[0].id()] = turn_;
    for (size_t i = 0; i < pieces.size(); ++i) {
      const Value parameter = body.parameters()[i + 1];
      copies_[parameter.id()] =
          cuts_.Of(parameter) == 0 ? OwnPiece(pieces[i]) : pieces[i];
    }
    for (const Node* node : body.nodes()) {
      b_.builder().set_origin(node->origin());
      const Values outputs = EmitNode(*node);
      for (const Value output : node->outputs()) {
        copies_[output.id()] = outputs.Get(output.index());
      }
    }
    Values next;
    for (const Result& result : body.results()) {
      next.push_back(cuts_.Of(result.tied_to) != 0
                         ? Copy(result.value)
                         : b_.Scatter(pieces[next.size()], chain_,
                                      RowsOf(result.value), 0, "assign"));
    }
    return next;
  }

 private:
  Value OwnPiece(Value pieces) const { return b_.Gather(pieces, chain_, 0); }

  Value Copy(Value value) const {
    return value.constant() != nullptr ? b_.Constant(*value.constant())
                                       : copies_.at(value.id());
  }

  Value RowsOf(Value value) const {
    if (cuts_.Of(value) != Cut::kWhole) return Copy(value);
    return OwnPiece(InPieces(b_, Copy(value), 0, chains_));
  }

  Values EmitNode(const Node& node) const {
    const Cut* cut = cuts_.Of(node);
    Values inputs;
    for (const Value input : node.inputs()) {
      const bool is_cut =
          cut != nullptr && cut->inputs[inputs.size()] != Cut::kWhole;
      inputs.push_back(is_cut ? RowsOf(input) : Copy(input));
    }
    if (cut != nullptr) {
      return EmitSlice(b_.builder(), node, *cut, inputs, {0, chains_});
    }
    const int64_t first =
        inputs.empty() ? Cut::kWhole : cuts_.Of(node.input(0));
    if (first == Cut::kSummed && node.is(op::kAdd)) {
      return b_.Scatter(inputs[0], chain_, inputs[1], 0, "add");
    }
    if (first == kStack) {
      inputs[1] = b_.Add(b_.Mul(inputs[1], chains_), chain_);
      if (node.is(op::kScatter)) inputs[2] = RowsOf(node.input(2));
    }
    return b_.builder().Clone(node, inputs);
  }

  OpBuilder b_;
  const RowCuts& cuts_;
  int64_t chains_;
  Value turn_;
  Value chain_;
  std::map<int, Value> copies_;  // By the ids of the body's values.
};

// The first product by a weight that cpu_pack_for_loops took, or null.
const Node* RecurrentProduct(const Graph& body) {
  for (const Node* node : body.nodes()) {
    if (!node->is(op::kMatMul) || node->output().rank() != 2) continue;
    const std::optional<Stored> weight = StoredBehind(node->input(1));
    if (weight && !weight->form.empty()) return node;
  }
  return nullptr;
}

// Each chain reads all of the weight, so it needs a few rows to repay that.
int64_t ChainsFor(const Node& product, int64_t turns, int threads) {
  constexpr int64_t kFewestRows = 4;
  const int64_t rows = product.output().dim(0);
  const int64_t columns = product.output().dim(1);
  const double cycles =
      GemmCycles(rows * turns, product.input(1).size() / columns, columns);
  if (!IsWorthThreads(cycles, threads)) return 1;
  for (int64_t chains = std::min<int64_t>(threads, rows / kFewestRows);
       chains > 1; --chains) {
    if (rows % chains == 0 && threads % chains == 0) return chains;
  }
  return 1;
}

Values InChains(OpBuilder b, const Node& loop, int threads) {
  const Graph& body = *loop.regions()[0];
  const Node* product = RecurrentProduct(body);
  if (product == nullptr || loop.attrs().Has("chains")) return {};
  const int64_t turns = loop.attrs().GetInt("count");
  const int64_t chains = ChainsFor(*product, turns, threads);
  if (chains == 1) return {};
  const std::optional<RowCuts> cuts =
      RowCuts::Find(body, product->output().dim(0), chains);
  if (!cuts || cuts->Of(*product) == nullptr) return {};

  const auto axis_of = [&](int input) {
    return cuts->Of(body.parameters()[input + 1]);
  };
  Values pieces;
  for (int i = 0; i < loop.input_count(); ++i) {
    pieces.push_back(InPieces(b, loop.input(i), axis_of(i), chains));
  }
  const int carried = loop.output_count();
  Values outputs =
      EmitRepeated(b.builder(), turns * chains, Part(pieces, 0, carried), {},
                   [&](Builder& inner, Value index, const Values& now) {
                     return ChainEmitter(inner, *cuts, chains, index)
                         .Emit(body, Chain(now, Part(pieces, carried)));
                   },
                   {{"chains", chains}});
  for (int i = 0; i < carried; ++i) {
    const Shape& shape = loop.output(i).shape();
    outputs[i] = axis_of(i) == Cut::kSummed
                     ? b.Add(loop.input(i),
                             b.Reshape(b.ReduceSum(outputs[i], {0}), shape))
                     : b.Reshape(outputs[i], shape);
  }
  return outputs;
}

absl::StatusOr<bool> ChainLoops(Program& program, const PassContext& context) {
  const auto* cpu = dynamic_cast<const host::HostBackend*>(&context.backend);
  if (cpu == nullptr || !host::RunsChains(program)) return false;
  const RewriteRule rule = {op::kLoop, [&](Builder& b, const Node& loop) {
                              return InChains(b, loop, cpu->threads());
                            }};
  return Rewrite(context.registry, *program.graph, {rule});
}

}  // namespace

void AddLoopChains(Registry& registry) {
  registry.AddPass(
      {.name = "cpu_chain_loops",
       .section = Section::kBackend,
       .before = {"cpu_repeat_gelu", "cpu_share_gelu", "cpu_fold_adds",
                  "cpu_fold_sums", "cpu_read_packed", "cpu_expand"},
       .run = ChainLoops,
       .backend = kBackend,
       .summary = "Gives each thread some rows of a recurrent layer, for its "
                  "whole loop"});
}

}  // namespace benday::cpu
