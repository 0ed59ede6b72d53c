// Shape inference for the ops of vocabulary.h. Their results have no gradient.

#include "core/plugin/plugin.h"

#include <cstdint>
#include <string>

#include "ops/ordering/vocabulary.h"
#include "ops/type_rules.h"

namespace benday {
namespace {

absl::StatusOr<Types> InferTopIndices(const Node& node) {
  Shape shape = node.input().shape();
  const int64_t count = node.attrs().GetInt("count");
  if (shape.empty() || count < 0 || count > shape.back()) {
    return Invalid("cannot take ", count, " elements from each row of shape ",
                   ShapeToString(shape));
  }
  shape.back() = count;
  return Types{{DType::kI64, shape}};
}

absl::StatusOr<Types> InferFind(const Node& node) {
  const Tensor& keys = *node.attrs().GetTensor("keys");
  if (keys.dtype() != node.input().dtype() || !keys.has_data()) {
    return Invalid("its keys are ", LongDTypeName(keys.dtype()),
                   ", but its input is ", LongDTypeName(node.input().dtype()));
  }
  return Types{{DType::kI64, node.input().shape()}};
}

absl::StatusOr<Types> InferNonZero(const Node& node) {
  return Types{{DType::kI64, {node.input().size()}}, {DType::kI64}};
}

absl::StatusOr<Types> InferUnique(const Node& node) {
  if (node.input().rank() != 2) return Invalid("it needs a matrix");
  const TensorType list = {DType::kI64, {node.input().dim(0)}};
  return Types{list, list, list, {DType::kI64}};
}

absl::StatusOr<Types> InferSuppress(const Node& node) {
  const Value scores = node.input(1);
  const int64_t images = scores.dim(0);
  const int64_t boxes = scores.dim(2);
  ABSL_RETURN_IF_ERROR(ExpectType(
      scores, {DType::kF32, {images, scores.dim(1), boxes}}, "the scores"));
  ABSL_RETURN_IF_ERROR(ExpectType(
      node.input(0), {DType::kF32, {images, boxes, 4}}, "the boxes"));
  for (const int input : {2, 3}) {
    ABSL_RETURN_IF_ERROR(
        ExpectType(node.input(input), {DType::kF32}, "a threshold"));
  }
  const int64_t most = node.attrs().GetInt("most");
  if (most < 0 || most > boxes) {
    return Invalid("cannot keep ", most, " of ", boxes, " boxes");
  }
  return Types{{DType::kI64, {images * scores.dim(1) * most, 3}},
               {DType::kI64}};
}

void AddOps(Registry& registry) {
  registry.AddOp({.key = std::string(op::kTopIndices),
                  .attributes = "count:int smallest:int?",
                  .infer = InferTopIndices,
                  .rowwise = true});
  registry.AddOp({.key = std::string(op::kFind),
                  .attributes = "keys:tensor",
                  .infer = InferFind,
                  .takes_strings = true});
  registry.AddOp({.key = std::string(op::kNonZero),
                  .infer = InferNonZero,
                  .effort = Effort::kFewPasses});
  registry.AddOp({.key = std::string(op::kUnique),
                  .attributes = "sorted:int?",
                  .infer = InferUnique,
                  .takes_strings = true,
                  .effort = Effort::kFewPasses});
  registry.AddOp({.key = std::string(op::kSuppress),
                  .inputs = {4},
                  .attributes = "most:int",
                  .infer = InferSuppress,
                  .effort = Effort::kFewPasses});
}

}  // namespace
}  // namespace benday

BENDAY_PLUGIN(registry) { benday::AddOps(registry); }
