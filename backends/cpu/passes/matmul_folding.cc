// Folds the addition of a bias, a residual or another gradient into the product
// that it follows, where it costs no pass over memory.

#include <cstdint>
#include <string>

#include "backends/cpu/forms.h"
#include "backends/cpu/gemm/gemm.h"
#include "backends/cpu/passes/passes.h"
#include "core/base/status.h"
#include "core/ir/op.h"
#include "core/ir/rewrite.h"
#include "core/plugin/pass.h"
#include "ops/op_builder.h"

namespace benday::cpu {
namespace {

constexpr int kFirstTerm = 2;

bool IsRow(Value term, int64_t columns) {
  return term.size() == columns && term.dim(-1) == columns;
}

bool IsRightFactor(const Node& node) {
  const Value b = node.input(1);
  if (!node.attrs().Has("form")) return IsFactor(node, 1);
  const std::string form = node.attrs().GetString("form");
  if (IsPaired(form)) {
    return HasForm(b.type(), form) && node.attrs().GetBool("rounds") &&
           node.attrs().GetBool("transpose_b") == (form == kTransposedPairs);
  }
  return HasForm(b.type(), kPanels) && b.size() == b.dim(-2) * b.dim(-1) &&
         (form.empty() || form == kPanels || form == kTransposedPanels);
}

Value PlainProduct(OpBuilder b, const Node& node) {
  Value right = node.input(1);
  if (const std::string form = node.attrs().GetString("form"); !form.empty()) {
    right = b.Emit(kUnpack, right, {{"form", form}});
  }
  return b.MatMul(
      AsMultiplied(b, node, node.input(0)), AsMultiplied(b, node, right),
      node.attrs().GetBool("transpose_a"), node.attrs().GetBool("transpose_b"));
}

absl::StatusOr<Types> Infer(const Node& node) {
  const Value a = node.input(0);
  const Value b = node.input(1);
  if (!IsFactor(node, 0) || !IsRightFactor(node)) {
    return Invalid("cannot multiply ", a.type().ToString(), " by ",
                   b.type().ToString());
  }
  return InferBranched(node, b.type(), kFirstTerm);
}

Values Decomposed(OpBuilder b, const Node& node) {
  return ResultsFrom(b, node, PlainProduct(b, node));
}

absl::StatusOr<Types> InferMul(const Node& node) {
  ABSL_ASSIGN_OR_RETURN(Types product, Infer(node));
  const TensorType factor = {DType::kF32, product[0].shape};
  if (node.input(kFirstTerm).type() != factor || !TakesFactor(node)) {
    return Invalid("takes sums of at most ", kMaxDepth,
                   " terms, and a factor of ", factor.ToString());
  }
  return product;
}

// The sum of an input of `reader` and `term`, in the shape of the product
// behind that input, or null. If the product's place is taken by another
// product, as that of a low-rank branch is, the term goes to that one.
Value FoldInto(OpBuilder b, const Node& reader, int input, Value term,
               int depth) {
  const Node* product = SourceOf(reader, input, op::kMatMul, /*sole=*/true);
  if (product == nullptr) {
    product = SourceOf(reader, input, kMatMulAdd, /*sole=*/true);
  }
  if (product == nullptr || Terms(*product).branch > 0) return {};
  const Value result = product->output();
  const bool whole = term.size() == result.size();
  if (!whole && !IsRow(term, result.dim(-1))) return {};
  Values inputs = product->inputs();
  const auto taken = std::ranges::find(inputs.begin() + kFirstTerm,
                                       inputs.end(), term.size(), &Value::size);
  if (taken == inputs.end()) {
    inputs.push_back(
        b.Reshape(term, whole ? result.shape() : Shape{term.size()}));
  } else {
    const int index = static_cast<int>(taken - inputs.begin());
    const Value inner = whole && depth > 0
                            ? FoldInto(b, *product, index, term, depth - 1)
                            : Value();
    if (!inner) return {};
    *taken = b.Reshape(inner, result.shape());
  }
  b.builder().set_origin(product->origin());
  return b.Emit(kMatMulAdd, inputs, product->attrs());
}

Value FoldAdd(OpBuilder b, const Node& add) {
  if (!IsF32(add) || add.output().size() == 0) return {};
  // Only the forward pass goes deeper. The backward pass has long sums, whose
  // factors would all be kept until their ends.
  for (int depth = 0; depth <= (add.origin().role == Role::kBackward ? 0 : 1);
       ++depth) {
    for (const int input : {1, 0}) {
      if (add.input(input).size() != add.output().size()) continue;
      if (const Value sum =
              FoldInto(b, add, input, add.input(1 - input), depth)) {
        return b.Reshape(sum, add.output().shape());
      }
    }
  }
  return {};
}

absl::StatusOr<bool> Run(Program& program, const PassContext& context) {
  return Rewrite(context.registry, *program.graph, {{op::kAdd, FoldAdd}});
}

}  // namespace

void AddMatMulFolding(Registry& registry) {
  const std::string attributes = absl::StrCat(
      "transpose_a:int? transpose_b:int? form:string? ", kRoundingAttributes);
  registry.AddOp({.key = std::string(kMatMulMul),
                  .inputs = {kFirstTerm + 1},
                  .attributes = attributes,
                  .infer = InferMul,
                  .decompose = Decomposed,
                  .may_overwrite = OverwritesTerm});
  registry.AddOp(
      {.key = std::string(kMatMulAdd),
       .inputs = {kFirstTerm, kFirstTerm + 4},
       .attributes = absl::StrCat(attributes, " ", kBranchAttributes),
       .infer = Infer,
       .decompose = Decomposed,
       .may_overwrite = OverwritesTerm});
  registry.AddPass(
      {.name = "cpu_fold_adds",
       .section = Section::kBackend,
       .before = {"cpu_fold_updates"},
       .run = Run,
       .backend = kBackend,
       .summary = "Merges a product with the additions that follow"});
}

}  // namespace benday::cpu
