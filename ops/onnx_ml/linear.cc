// Linear classifiers and regressors.

#include <cstdint>
#include <iterator>
#include <string>

#include "ops/onnx_ml/families.h"

namespace benday::onnx_ops::ml {
namespace {

Value Scores(OpBuilder b, const Node& node, int64_t count) {
  const Value x = Features(b, node);
  const Value plane =
      Numbers(b, node, "coefficients", {count, x.dim(1)}, x.dtype());
  return b.Add(
      b.MatMul(x, plane, false, true),
      Numbers(b, node, "intercepts", {count}, x.dtype(), /*may_lack=*/true));
}

Value LinearRegressor(OpBuilder b, const Node& node) {
  const Value scores = Scores(b, node, node.attrs().GetInt("targets", 1));
  return b.Cast(Transformed(b, scores, TransformOf(b, node)), DType::kF32);
}

// `multi_class` says how it was fitted, which post_transform already shows.
Values LinearClassifier(OpBuilder b, const Node& node) {
  const Value labels = ClassLabels(b, node);
  const std::string transform = TransformOf(b, node);
  const bool has_one_plane =
      labels.size() == 2 &&
      std::ssize(node.attrs().GetFloats("coefficients")) ==
          node.input().dim(-1);
  Value scores = Scores(b, node, has_one_plane ? 1 : labels.size());
  if (has_one_plane) scores = BothClasses(b, scores, /*is_probability=*/false);
  return {BestLabels(b, labels, scores),
          b.Cast(Transformed(b, scores, transform), DType::kF32)};
}

}  // namespace

void AddLinearModels(Registry& registry) {
  const std::string shared =
      "coefficients:floats intercepts:floats? post_transform:string? ";
  registry.AddOp({.key = Key("LinearClassifier"),
                  .attributes = shared +
                                "classlabels_ints:ints? "
                                "classlabels_strings:strings? multi_class:int?",
                  .decompose = LinearClassifier});
  registry.AddOp({.key = Key("LinearRegressor"),
                  .attributes = shared + "targets:int?",
                  .decompose = LinearRegressor});
}

}  // namespace benday::onnx_ops::ml
