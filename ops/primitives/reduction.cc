// Primitives that combine many elements into one: reductions and matmul.

#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "ops/op_builder.h"
#include "ops/primitives/families.h"
#include "ops/type_rules.h"

namespace benday {
namespace {

Value SumGradient(OpBuilder b, const Node& node, const Cotangents& c) {
  return b.Broadcast(c.dy[0], node.input().shape());
}

// Each factor's gradient is the product of the others. Zeros are counted apart,
// so that nothing is divided by one.
Value ProdGradient(OpBuilder b, const Node& node, const Cotangents& c) {
  const Ints axes = node.attrs().GetInts("axes");
  const Value x = node.input();
  Value is_zero = b.Cast(b.Equal(x, 0), x.dtype());
  Value safe = b.Add(x, is_zero);
  Value product = b.Mul(c.dy[0], b.Reduce(op::kReduceProd, safe, axes));
  Value no_other_zero = b.Equal(b.ReduceSum(is_zero, axes), is_zero);
  return b.Select(no_other_zero, b.Div(product, safe), 0);
}

// Ties share the gradient equally.
Value ExtremumGradient(OpBuilder b, const Node& node, const Cotangents& c) {
  const Value x = node.input();
  Value wins = b.Cast(b.Equal(x, node.output()), x.dtype());
  Value ties = b.ReduceSum(wins, node.attrs().GetInts("axes"));
  return b.Mul(wins, b.Div(c.dy[0], ties));
}

absl::StatusOr<Types> InferMatMul(const Node& node) {
  Shape a = node.input(0).shape();
  Shape b = node.input(1).shape();
  const DType dtype = node.input(0).dtype();
  if (a.size() < 2 || b.size() < 2) return Invalid("it needs matrices");
  if (node.attrs().GetBool("transpose_a")) std::swap(a.back(), a.end()[-2]);
  if (node.attrs().GetBool("transpose_b")) std::swap(b.back(), b.end()[-2]);
  std::optional<Shape> shape = BroadcastShapes(Shape(a.begin(), a.end() - 2),
                                               Shape(b.begin(), b.end() - 2));
  if (!shape || a.back() != b.end()[-2] || dtype != node.input(1).dtype() ||
      dtype == DType::kBool) {
    return Invalid("cannot multiply ", TensorType{dtype, a}.ToString(), " by ",
                   TensorType{node.input(1).dtype(), b}.ToString());
  }
  shape->push_back(a.end()[-2]);
  shape->push_back(b.back());
  return Types{{dtype, *shape}};
}

// The matrix of all rows of x.
Value Rows(OpBuilder b, Value x) {
  const Shape leading(x.shape().begin(), x.shape().end() - 1);
  return b.Reshape(x, {ElementCount(leading), x.dim(-1)});
}

// The right operand comes first, being the weight as a rule.
Values MatMulGradient(OpBuilder b, const Node& node, const Cotangents& c) {
  const Value x = node.input(0);
  const Value w = node.input(1);
  const Value dy = c.dy[0];
  const bool tx = node.attrs().GetBool("transpose_a");
  const bool tw = node.attrs().GetBool("transpose_b");

  // With a shared matrix, one product also sums over the batch.
  const bool shared = w.rank() == 2 && !tx;
  const Value all_x = shared ? Rows(b, x) : x;
  const Value all_dy = shared ? Rows(b, dy) : dy;
  Value dw = tw ? b.MatMul(all_dy, all_x, true, tx)
                : b.MatMul(all_x, all_dy, !tx, false);
  Value dx = tx ? b.MatMul(w, dy, tw, true) : b.MatMul(dy, w, false, !tw);
  return {dx, dw};
}

}  // namespace

void AddReductionOps(Registry& registry) {
  for (const auto& [key, gradient] :
       {std::pair{op::kReduceSum, SumGradient},
        std::pair{op::kReduceProd, ProdGradient},
        std::pair{op::kReduceMax, ExtremumGradient},
        std::pair{op::kReduceMin, ExtremumGradient}}) {
    registry.AddOp({.key = std::string(key),
                    .attributes = "axes:ints",
                    .infer = InferReduce,
                    .gradient = gradient,
                    .reduces = true,
                    .exact = key == op::kReduceMax || key == op::kReduceMin});
  }
  registry.AddOp({.key = std::string(op::kMatMul),
                  .inputs = {2},
                  .attributes = "transpose_a:int? transpose_b:int?",
                  .infer = InferMatMul,
                  .gradient = MatMulGradient,
                  .effort = Effort::kProduct});
}

}  // namespace benday
