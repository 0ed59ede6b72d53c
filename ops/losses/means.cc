#include "ops/losses/means.h"

#include <cstdint>
#include <vector>

#include "ops/losses/vocabulary.h"

namespace benday::loss_op {
namespace {

constexpr int64_t kRowWeightBound = 1'000'000'000'000;

// Repeats each element of a vector for the labels of its row.
Value ForEachLabel(OpBuilder b, Value of_rows, const Shape& shape) {
  Shape column(shape.size(), 1);
  column[0] = of_rows.size();
  return b.Broadcast(b.Reshape(of_rows, column), shape);
}

Value RowWeights(OpBuilder b, Value given, const Shape& shape) {
  if (shape.empty() || given.size() != shape[0]) {
    return b.Fail("the row weights have shape ", ShapeToString(given.shape()),
                  ", and labels of shape ", ShapeToString(shape),
                  " need one for each row");
  }
  const Value weights = b.Cast(given, DType::kF64);
  const Value checked =
      b.Emit(op::kCheckRange, {b.Cast(b.Floor(weights), DType::kI64)},
             {{"low", 0}, {"high", kRowWeightBound}, {"what", "row weight"}});
  return ForEachLabel(b, b.Select(b.Less(checked, 0), 0, weights), shape);
}

}  // namespace

Value CountTrue(OpBuilder b, Value flags) {
  return b.Total(b.Cast(flags, DType::kI64));
}

Value IsReal(OpBuilder b, const Node& loss, const Shape& shape) {
  const Value rows = loss.input(kRealRowsInput);
  if (!rows || rows.rank() == 0)
    return b.Broadcast(rows ? rows : b.Scalar(DType::kBool, 1), shape);
  if (shape.empty() || shape[0] != rows.size()) {
    return b.Fail("a short batch needs padding, which the loss can ignore ",
                  "only if the batch is the first axis of the output");
  }
  return ForEachLabel(b, rows, shape);
}

Value ClassWeights(OpBuilder b, const Node& loss, int64_t classes, Value like) {
  const std::vector<double> weights = loss.attrs().GetFloats("class_weights");
  if (weights.empty()) return {};
  if (std::ssize(weights) != classes) {
    return b.Fail("there are ", weights.size(), " class weights for ", classes,
                  " classes");
  }
  return b.Cast(b.Constant(Tensor::Of<double>({classes}, weights)),
                like.dtype());
}

// Zero, not NaN, if every label is ignored: such a batch should not end a run.
Values MeanAndCount(OpBuilder b, const Node& loss, const Shape& shape,
                    Terms terms) {
  auto& [losses, counted, shares] = terms;
  const DType dtype = losses.dtype();
  if (const Value given = loss.input(kRowWeightsInput)) {
    const Value weights =
        b.Cast(b.Reshape(RowWeights(b, given, shape), losses.shape()), dtype);
    losses = b.Mul(losses, weights);
    shares = shares ? b.Mul(shares, weights) : weights;
  }
  if (!shares) {
    const Value count = CountTrue(b, counted);
    return {b.Div(b.Total(losses), b.Cast(b.Max(count, 1), dtype)), count};
  }
  const Value sum = b.Total(b.Cast(b.Select(counted, shares, 0), DType::kF64));
  return {
      b.Div(b.Total(losses), b.Cast(b.Select(b.Equal(sum, 0), 1, sum), dtype)),
      sum};
}

}  // namespace benday::loss_op
