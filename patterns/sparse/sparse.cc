// The gradient of a large table is a few rows scattered into zeros. These rules
// never build it. Every row still gets exactly the update that it would have
// got: the touched ones from their gradients, and all others from a scalar
// zero.

#include <algorithm>
#include <cstdint>

#include "core/ir/rewrite.h"
#include "core/plugin/plugin.h"
#include "ops/op_builder.h"
#include "patterns/matchers.h"

namespace benday {
namespace {

// The scatter, if that input of `user` is mostly zeros.
const Node* SparseProducer(const Node& user, int input) {
  constexpr int64_t kMinRowsPerIndex =
      8;  // Below this, copying rows costs more.
  const Node* scatter = user.ProducerOf(input, op::kScatter);
  const bool sparse =
      scatter != nullptr && SplatOf(scatter->input()) == 0 &&
      scatter->attrs().GetString("combine") == "add" &&
      scatter->attrs().GetInt("axis") == 0 && scatter->input(1).size() > 0 &&
      scatter->input(1).size() * kMinRowsPerIndex <= scatter->output().dim(0);
  return sparse ? scatter : nullptr;
}

// Each row that is touched gets the slot of one of the indices that name it.
struct Rows {
  Value slots;  // For each index.
  Value sums;   // By slot. Spare slots are zero.
};

Rows SumRepeats(OpBuilder b, const Node& scatter) {
  const Value indices = scatter.input(1);
  const int64_t count = indices.size();
  // From 1, so that an index out of range, which reads 0, gets no slot.
  const Value serials = b.Reshape(b.Add(b.Iota(count), 1), indices.shape());
  const Value by_row =
      b.Scatter(b.Full({DType::kI64, {scatter.output().dim(0)}}, 0), indices,
                serials, 0, "assign");
  const Value found = b.Gather(by_row, indices, 0);
  const Value slots =
      b.Select(b.Equal(found, 0), b.IntScalar(count), b.Sub(found, 1));
  TensorType type = scatter.output().type();
  type.shape[0] = count;
  return {slots, b.Scatter(b.Full(type, 0), slots, scatter.input(2), 0, "add")};
}

// For the norm of the gradients.
Value SumOfSquares(OpBuilder b, const Node& sum) {
  const Node* square = SoleProducer(sum, 0, op::kMul);
  if (square == nullptr || square->input(0) != square->input(1) ||
      sum.output().size() != 1) {
    return {};
  }
  const Node* scatter = SparseProducer(*square, 0);
  if (scatter == nullptr) return {};
  return b.Reshape(b.Total(b.Square(SumRepeats(b, *scatter).sums)),
                   sum.output().shape());
}

Values Update(OpBuilder b, const Node& node) {
  if (node.origin().role != Role::kUpdate || !node.def().elementwise ||
      node.input().kind() != ValueKind::kVariable) {
    return {};
  }
  const Node* scatter = SparseProducer(node, 1);
  const auto is_table = [&](Value value) {
    return value.shape() == node.input(1).shape();
  };
  if (scatter == nullptr ||
      !std::ranges::all_of(node.inputs(), [&](Value input) {
        return is_table(input) || input.rank() == 0;
      })) {
    return {};
  }
  const Value indices = scatter->input(1);
  const Rows rows = SumRepeats(b, *scatter);
  Values picked = node.inputs();
  for (int i = 0; i < node.input_count(); ++i) {
    if (i == 1) {
      picked[i] = b.Gather(rows.sums, rows.slots, 0);
    } else if (is_table(picked[i])) {
      picked[i] = b.Gather(picked[i], indices, 0);
    }
  }
  const Values touched = b.builder().Clone(node, picked);
  Values inputs = node.inputs();
  inputs[1] = b.ZerosLike(inputs[1]);
  Values tables = b.builder().Clone(node, inputs);
  for (size_t i = 0; i < tables.size(); ++i) {
    tables[i] = b.Scatter(tables[i], indices, touched[i], 0, "assign");
  }
  return tables;
}

absl::StatusOr<bool> Run(Program& program, const PassContext& context) {
  return Rewrite(context.registry, *program.graph,
                 {{op::kReduceSum, SumOfSquares}, {"", Update}});
}

}  // namespace
}  // namespace benday

BENDAY_PLUGIN(registry) {
  registry.AddPass(
      {.name = "sparse_updates",
       .section = benday::Section::kDistribute,
       .run = benday::Run,
       .summary = "Updates an embedding table without building its gradient"});
}
