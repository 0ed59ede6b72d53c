// The ops that turn a loss into sums over rows.

#include <cstdint>
#include <vector>

#include "ops/losses/families.h"
#include "ops/op_builder.h"

namespace benday::loss_op {
namespace {

Value AsFloat(OpBuilder b, Value x) {
  return IsFloat(x.dtype()) ? b.Widen(x) : b.Cast(x, DType::kF32);
}

Values WithoutFiller(OpBuilder b, const Node& node) {
  const Value x = node.input(0);
  const Value real = node.input(1);
  if (real.rank() == 0) return x;
  const int64_t axis = node.attrs().GetInt("axis");
  const int64_t step = node.attrs().GetInt("step");
  if (axis < 0 || axis >= x.rank() || step < 1 || real.size() == 0) {
    return b.Fail("the rows are not where its attributes say");
  }
  const Value rows = b.Rem(b.Div(b.Iota(x.dim(axis)), b.IntScalar(step)),
                           b.IntScalar(real.size()));
  Shape column(x.rank(), 1);
  column[axis] = x.dim(axis);
  return b.Select(b.Reshape(b.Gather(real, rows, 0), column), x, 0);
}

Values Ones(OpBuilder b, const Node& node) {
  return b.Full({DType::kF32, node.input().shape()}, 1);
}

Values LabelWeights(OpBuilder b, const Node& node) {
  const Value labels = b.Cast(node.input(0), DType::kI64);
  const Value weights = node.input(1)
                            ? b.Widen(b.Gather(node.input(1), labels, 0))
                            : b.Full({DType::kF32, labels.shape()}, 1);
  if (!node.attrs().Has("ignore_index")) return weights;
  const Value ignored = b.IntScalar(node.attrs().GetInt("ignore_index"));
  return b.Select(b.Equal(labels, ignored), 0, weights);
}

Values SumOfMean(OpBuilder b, const Node& node) {
  const Value mean = node.input(0);
  if (mean.size() == 0) return mean;
  const int64_t terms = node.input(1).size() / mean.size();
  return b.Mul(AsFloat(b, mean), static_cast<double>(terms));
}

Values SumOfCounted(OpBuilder b, const Node& node) {
  const Value mean = AsFloat(b, node.input(0));
  return b.Mul(mean, b.Cast(node.input(1), mean.dtype()));
}

Values RealShare(OpBuilder b, const Node& node) {
  const Value x = node.input(0);
  const Value real = node.input(1);
  if (real.rank() == 0) return x;
  const Value rows = b.Cast(b.Total(b.Cast(real, DType::kI64)), x.dtype());
  return b.Mul(b.Div(x, static_cast<double>(real.size())), rows);
}

Values Whole(OpBuilder b, const Node& node) {
  const Value sum = node.input(0);
  const Value parts = b.Cast(node.input(1), sum.dtype());
  if (!node.input(2)) return b.Mul(sum, parts);
  const Value total =
      b.Reshape(b.Cast(node.input(2), sum.dtype()), sum.shape());
  if (!node.attrs().GetBool("slope")) return total;
  return b.Add(total, b.Mul(b.Sub(sum, b.StopGradient(sum)), parts));
}

Values InTypeOf(OpBuilder b, const Node& node) {
  return b.Cast(node.input(0), node.input(1).dtype());
}

Values Mean(OpBuilder b, const Node& node) {
  const Value sum = AsFloat(b, node.input(0));
  Value count = b.Cast(node.input(1), sum.dtype());
  if (node.attrs().GetBool("at_least_one"))
    count = b.Select(b.Equal(count, 0), 1, count);
  return b.Cast(b.Div(sum, count), node.input(2).dtype());
}

}  // namespace

void AddSums(Registry& registry) {
  AddMacro(registry, kWithoutFiller, {2}, WithoutFiller, "axis:int step:int");
  AddMacro(registry, kOnes, {1}, Ones);
  AddMacro(registry, kLabelWeights, {1, 2}, LabelWeights, "ignore_index:int?");
  AddMacro(registry, kSumOfMean, {2}, SumOfMean);
  AddMacro(registry, kSumOfCounted, {2}, SumOfCounted);
  AddMacro(registry, kRealShare, {2}, RealShare);
  AddMacro(registry, kWhole, {2, 3}, Whole, "slope:int?");
  AddMacro(registry, kInTypeOf, {2}, InTypeOf);
  AddMacro(registry, kMean, {3}, Mean, "at_least_one:int?");
}

}  // namespace benday::loss_op
