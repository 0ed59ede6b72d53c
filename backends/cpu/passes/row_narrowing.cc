// Has a kernel that works on rows round each while it is in the cache, if only
// the rounded result is read.

#include <algorithm>
#include <array>
#include <string>

#include "backends/cpu/passes/passes.h"
#include "core/ir/rewrite.h"
#include "ops/composites/vocabulary.h"
#include "ops/op_builder.h"
#include "ops/regions.h"

namespace benday::cpu {
namespace {

constexpr std::array kRowOps = {op::kRmsNorm, op::kRotary,
                                op::kCrossEntropyGrad};

// What `key` takes after `x`. Empty if it is none of those ops.
Types OperandsAfter(const std::string& key, Value x, Value second) {
  if (key == op::kRmsNorm) return {{DType::kF32, {x.dim(-1)}}};
  if (key == op::kCrossEntropyGrad && x.rank() == 2) {
    return {{DType::kI64, {x.dim(0)}}, {DType::kF32, {x.dim(0)}}};
  }
  if (key == op::kRotary && x.dim(-1) % 2 == 0 && second.dim(-1) == x.dim(-1) &&
      BroadcastShapes(second.shape(), x.shape()) == x.shape()) {
    return Types(2, {DType::kF32, second.shape()});
  }
  return {};
}

absl::StatusOr<Types> Infer(const Node& node) {
  const std::string key = node.attrs().GetString("of");
  const Value x = node.input();
  if (x.dtype() != DType::kF32 || x.rank() == 0 || x.size() == 0 ||
      !std::ranges::equal(OperandsAfter(key, x, node.input(1)),
                          Part(node.inputs(), 1), {}, {}, &Value::type)) {
    return Invalid("takes the f32 operands of '", key, "'");
  }
  return Types{{DType::kBF16, x.shape()}};
}

Value Decomposed(OpBuilder b, const Node& node) {
  Attributes attrs = node.attrs();
  attrs.Erase("of");
  return b.Cast(b.Emit(node.attrs().GetString("of"), node.inputs(), attrs),
                DType::kBF16);
}

Value Fold(OpBuilder b, const Node& cast) {
  if (cast.output().dtype() != DType::kBF16) return {};
  for (const op::Key key : kRowOps) {
    const Node* rows = SourceOf(cast, 0, key, /*sole=*/true);
    if (rows == nullptr || !HasF32Elements(*rows) ||
        rows->origin().placement != cast.origin().placement) {
      continue;
    }
    b.builder().set_origin(rows->origin());
    return b.Reshape(
        b.Emit(kNarrowed, rows->inputs(),
               Attributes(rows->attrs()).Set("of", std::string(key))),
        cast.output().shape());
  }
  return {};
}

absl::StatusOr<bool> Run(Program& program, const PassContext& context) {
  return Rewrite(context.registry, *program.graph, {{op::kCast, Fold}});
}

}  // namespace

void AddRowNarrowing(Registry& registry) {
  registry.AddOp({.key = std::string(kNarrowed),
                  .inputs = {2, 3},
                  .attributes = "of:string epsilon:float? transposed:int?",
                  .infer = Infer,
                  .decompose = Decomposed});
  registry.AddPass({.name = "cpu_narrow_rows",
                    .section = Section::kBackend,
                    .after = {"cpu_repeat_gelu", "cpu_fold_rounding"},
                    .before = {"watch_updates?", "cpu_expand"},
                    .run = Run,
                    .backend = kBackend,
                    .summary = "Merges an RMS norm, a rotation or the gradient "
                               "of a cross entropy with its rounding"});
}

}  // namespace benday::cpu
