// Folds the addition of a bias, a residual or another gradient into the product
// that it follows, where it costs no pass over memory.

#include <cstdint>
#include <optional>
#include <string>

#include "backends/cpu/forms.h"
#include "backends/cpu/gemm/gemm.h"
#include "backends/cpu/passes/passes.h"
#include "core/base/status.h"
#include "core/ir/op.h"
#include "core/ir/rewrite.h"
#include "core/plugin/pass.h"
#include "ops/op_builder.h"
#include "ops/regions.h"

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
  return HasForm(b.type(), kPanels) && b.size() == b.dim(-2) * b.dim(-1) &&
         (form.empty() || form == kPanels || form == kTransposedPanels);
}

Value PlainProduct(OpBuilder b, const Node& node) {
  Value right = node.input(1);
  if (const std::string form = node.attrs().GetString("form"); !form.empty()) {
    right = b.Emit(kUnpack, right, {{"form", form}});
  }
  Attributes attrs = node.attrs();
  attrs.Erase("form");
  attrs.Erase("rounds");
  return b.Emit(
      op::kMatMul,
      {AsMultiplied(b, node, node.input(0)), AsMultiplied(b, node, right)},
      attrs);
}

absl::StatusOr<Types> Infer(const Node& node) {
  const Value a = node.input(0);
  const Value b = node.input(1);
  if (!IsFactor(node, 0) || !IsRightFactor(node)) {
    return Invalid("cannot multiply ", a.type().ToString(), " by ",
                   b.type().ToString());
  }
  return InferProduct(a.type(), b.type(), node.attrs(),
                      Part(node.inputs(), kFirstTerm));
}

Value Decomposed(OpBuilder b, const Node& node) {
  Value sum = PlainProduct(b, node);
  for (int i = kFirstTerm; i < node.input_count(); ++i) {
    sum = b.Add(sum, node.input(i));
  }
  return sum;
}

absl::StatusOr<Types> InferMul(const Node& node) {
  ABSL_ASSIGN_OR_RETURN(Types product, Infer(node));
  if (node.input(kFirstTerm).type() != product[0] || !TakesFactor(node)) {
    return Invalid("takes sums of at most ", kMaxDepth,
                   " terms, and a factor of ", product[0].ToString());
  }
  return product;
}

Value DecomposedMul(OpBuilder b, const Node& node) {
  return b.Mul(PlainProduct(b, node), node.input(kFirstTerm));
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
  if (product == nullptr) return {};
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

// Terms are stated in one way: in the product's shape, or else as a vector.
absl::StatusOr<Types> InferProduct(const TensorType& a, const TensorType& b,
                                   const Attributes& attrs,
                                   const Values& terms) {
  const int a_inner = a.rank() - (attrs.GetBool("transpose_a") ? 2 : 1);
  const int b_inner = b.rank() - (attrs.GetBool("transpose_b") ? 1 : 2);
  std::optional<Shape> shape;
  if (a.rank() >= 2 && b.rank() >= 2 && a.shape[a_inner] == b.shape[b_inner]) {
    shape = BroadcastShapes({a.shape.begin(), a.shape.end() - 2},
                            {b.shape.begin(), b.shape.end() - 2});
  }
  if (!shape)
    return Invalid("cannot multiply ", a.ToString(), " by ", b.ToString());
  shape->push_back(a.shape[(2 * a.rank()) - 3 - a_inner]);
  shape->push_back(b.shape[(2 * b.rank()) - 3 - b_inner]);
  const TensorType product = {DType::kF32, *shape};
  const TensorType row = {DType::kF32, {shape->back()}};
  int rows = 0;
  int wholes = 0;
  for (const Value term : terms) {
    if (term.type() != product &&
        (term.type() != row || attrs.GetBool("multiplies"))) {
      return Invalid("cannot combine ", term.type().ToString(), " with ",
                     product.ToString());
    }
    ++(term.size() == product.size() ? wholes : rows);
  }
  if (rows > 1 || wholes > 1) return Invalid("two terms have the same size");
  return Types{product};
}

Value AsMultiplied(OpBuilder b, const Node& product, Value x) {
  return b.Widen(product.attrs().GetBool("rounds") ? b.Cast(x, DType::kBF16)
                                                   : x);
}

// A first pass over the result would overwrite the factor.
bool TakesFactor(const Node& product) {
  return !product.attrs().GetBool("transpose_a") &&
         product.input(0).dim(-1) <= kMaxDepth;
}

void AddMatMulFolding(Registry& registry) {
  const auto is_term = [](const Node&, int, int input) {
    return input >= kFirstTerm;
  };
  registry.AddOp(
      {.key = std::string(kMatMulMul),
       .inputs = {kFirstTerm + 1},
       .attributes =
           "transpose_a:int? transpose_b:int? form:string? rounds:int?",
       .infer = InferMul,
       .decompose = DecomposedMul,
       .may_overwrite = is_term});
  registry.AddOp(
      {.key = std::string(kMatMulAdd),
       .inputs = {kFirstTerm, kFirstTerm + 2},
       .attributes =
           "transpose_a:int? transpose_b:int? form:string? rounds:int?",
       .infer = Infer,
       .decompose = Decomposed,
       .may_overwrite = is_term});
  registry.AddPass(
      {.name = "cpu_fold_adds",
       .section = Section::kBackend,
       .before = {"cpu_fold_updates"},
       .run = Run,
       .backend = kBackend,
       .summary = "Merges a product with the additions that follow"});
}

}  // namespace benday::cpu
