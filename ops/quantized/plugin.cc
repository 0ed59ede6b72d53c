// The op of vocabulary.h, and the pass that keeps it to the rows that are read.

#include "core/plugin/plugin.h"

#include <cstdint>
#include <string>

#include "core/ir/rewrite.h"
#include "ops/op_builder.h"
#include "ops/quantized/vocabulary.h"

namespace benday {
namespace {

absl::StatusOr<Types> Infer(const Node& node) {
  return InferDequantize(node.attrs(), node.inputs());
}

// Only the rows of a table that are looked up need to be widened.
Value GatherCodes(OpBuilder b, const Node& gather) {
  const Node* table = gather.ProducerOf(0, op::kDequantize);
  if (table == nullptr || gather.attrs().GetInt("axis") != 0) return {};
  const CodedMatrix matrix(table->attrs(), table->inputs());
  const int64_t per_byte = 8 / matrix.bits;
  if (matrix.row_step % per_byte != 0 || matrix.high_first ||
      !matrix.table.empty() || table->output().size() == 0)
    return {};

  Value rows = b.Reshape(gather.input(1), {gather.input(1).size()});
  rows = b.Select(b.Less(rows, 0), b.Add(rows, b.IntScalar(matrix.rows)), rows);
  const Value is_inside =
      b.And(b.GreaterEqual(rows, 0), b.Less(rows, b.IntScalar(matrix.rows)));
  const Value block_rows = b.Div(rows, b.IntScalar(matrix.block_rows));
  const auto of_blocks = [&](Value all) {
    const int64_t down = matrix.blocks_down();
    return b.Gather(b.Reshape(all, {down, all.size() / down}), block_rows, 0);
  };
  Attributes attrs = table->attrs();
  Value zeros = table->input(2);
  if (matrix.zero_step % per_byte != 0) {
    attrs.Erase("zero_step");
    const Shape all = {matrix.blocks_down(), matrix.zero_step};
    const std::string type =
        absl::StrCat(matrix.is_signed ? "i" : "u", matrix.bits);
    zeros = b.Emit(op::kUnpackBits,
                   b.Reshape(b.Cast(zeros, DType::kU8), {zeros.size()}),
                   {{"to", type}, {"shape", all}});
    zeros = b.SliceAxis(zeros, 1, 0, matrix.blocks_across());
  }
  const Value codes =
      b.Reshape(table->input(0), {matrix.rows, matrix.row_step / per_byte});
  const Value picked = b.Emit(
      op::kDequantize,
      {b.Gather(codes, rows, 0),
       matrix.has_one_scale ? table->input(1) : of_blocks(table->input(1)),
       matrix.has_one_zero ? zeros : of_blocks(zeros)},
      attrs.Set("shape", Ints{rows.size(), matrix.columns})
          .Set("blocks", Ints{1, matrix.block_columns}));
  return b.Reshape(b.Select(b.Reshape(is_inside, {rows.size(), 1}), picked, 0),
                   gather.output().shape());
}

absl::StatusOr<bool> PickCodes(Program& program, const PassContext& context) {
  return Rewrite(context.registry, *program.graph,
                 {{op::kGather, GatherCodes}});
}

void AddAll(Registry& registry) {
  registry.AddOp({.key = std::string(op::kDequantize),
                  .inputs = {3},
                  .attributes = op::kDequantizeAttributes,
                  .infer = Infer});
  registry.AddPass(
      {.name = "pick_codes",
       .section = Section::kSimplify,
       .after = {"simplify?"},
       .run = PickCodes,
       .summary = "Widens only the rows of a quantised table that are read"});
}

}  // namespace

}  // namespace benday

BENDAY_PLUGIN(registry) { benday::AddAll(registry); }
