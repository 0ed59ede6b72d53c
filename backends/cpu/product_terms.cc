// The types and meanings of what ops.h lets a product have besides its factors.

#include <optional>
#include <string>

#include "backends/cpu/gemm/gemm.h"
#include "backends/cpu/ops.h"
#include "core/base/status.h"
#include "ops/regions.h"

namespace benday::cpu {
namespace {

absl::StatusOr<Types> TypesGiven(const Node& product, const TensorType& wide) {
  const Attributes& attrs = product.attrs();
  if (!attrs.Has("gives")) return Types{wide};
  const std::string gives = attrs.GetString("gives");
  const TensorType narrow = {DType::kBF16, wide.shape};
  if (attrs.GetBool("rounds")) {
    if (gives == "both") return Types{wide, narrow};
    if (gives == "narrow" && NeedsNoWideResult(product)) return Types{narrow};
  }
  return Invalid("cannot give '", gives, "'");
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

absl::StatusOr<Types> InferBranched(const Node& product, const TensorType& b,
                                    int first_term) {
  const Attributes& attrs = product.attrs();
  const int end = product.input_count() - (attrs.GetBool("branch") ? 2 : 0);
  if (end < first_term) return Invalid("lacks the factors of its branch");
  ABSL_ASSIGN_OR_RETURN(const Types wide,
                        InferProduct(product.input(0).type(), b, attrs,
                                     Part(product.inputs(), first_term, end)));
  ABSL_ASSIGN_OR_RETURN(Types types, TypesGiven(product, wide[0]));
  if (end == product.input_count()) return types;
  const Value u = product.input(end);
  const Value v = product.input(end + 1);
  const Shape& shape = types[0].shape;
  const int v_inner = attrs.GetBool("transpose_branch") ? 1 : 0;
  if (attrs.GetBool("multiplies") || !IsFactor(product, end) ||
      !IsFactor(product, end + 1) || u.rank() != 2 || v.rank() != 2 ||
      u.dim(1) != v.dim(v_inner) || v.dim(1 - v_inner) != shape.back() ||
      u.dim(0) * shape.back() != ElementCount(shape)) {
    return Invalid("cannot have a branch of ", u.type().ToString(), " by ",
                   v.type().ToString());
  }
  return types;
}

Values ResultsFrom(OpBuilder b, const Node& product, Value sum) {
  const Terms terms(product);
  if (terms.branch > 0) {
    const Value branch =
        b.MatMul(AsMultiplied(b, product, product.input(terms.branch)),
                 AsMultiplied(b, product, product.input(terms.branch + 1)),
                 false, product.attrs().GetBool("transpose_branch"));
    sum = b.Add(sum, b.Reshape(branch, product.output().shape()));
  }
  for (int i = terms.first; i < terms.end; ++i) {
    sum = i == terms.factor ? b.Mul(sum, product.input(i))
                            : b.Add(sum, product.input(i));
  }
  Values results;
  for (const Value output : product.outputs()) {
    results.push_back(b.Cast(sum, output.dtype()));
  }
  return results;
}

bool OverwritesTerm(const Node& product, int output, int input) {
  const Terms terms(product);
  return product.output(output).dtype() == DType::kF32 &&
         input >= terms.first && input < terms.end;
}

Value AsMultiplied(OpBuilder b, const Node& product, Value x) {
  return b.Widen(product.attrs().GetBool("rounds") ? b.Cast(x, DType::kBF16)
                                                   : x);
}

// Its sums would wait there from one pass to the next.
bool NeedsNoWideResult(const Node& product) {
  return !product.attrs().GetBool("transpose_a") &&
         product.input(0).dim(-1) <= 2 * kMaxDepth;
}

// A first pass over the result would overwrite the factor.
bool TakesFactor(const Node& product) {
  return !product.attrs().GetBool("transpose_a") &&
         product.input(0).dim(-1) <= kMaxDepth;
}

}  // namespace benday::cpu
