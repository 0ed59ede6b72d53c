// Ops that pick, fill in and scale columns of numbers.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include "ops/onnx_ml/families.h"

namespace benday::onnx_ops::ml {
namespace {

// The elements of the last axis at the indices, whose own shape does not count.
// A vector gives a matrix of one row.
Value ArrayFeatureExtractor(OpBuilder b, const Node& node) {
  Value x = node.input(0);
  if (x.rank() == 0) return b.Fail("needs a tensor with at least one axis");
  if (x.rank() == 1) x = b.Reshape(x, {1, x.size()});
  const Value indices = b.Reshape(node.input(1), {node.input(1).size()});
  return b.Gather(x, b.CheckedIndices(indices, x.dim(-1)), x.rank() - 1);
}

// A list with a number for each feature, or one for all.
Value ForFeatures(OpBuilder b, Value x, const Tensor& list) {
  const int axis = std::min(x.rank() - 1, 1);
  Require(b, x.rank() > 0 && (list.size() == 1 || list.size() == x.dim(axis)),
          "it has ", list.size(), " numbers for an input of shape ",
          ShapeToString(x.shape()));
  return Along(b, b.Cast(b.Constant(list), x.dtype()), axis, x.rank());
}

Value Imputer(OpBuilder b, const Node& node) {
  const Value x = node.input();
  const bool is_float = IsFloat(x.dtype());
  const char* name = is_float ? "imputed_value_floats" : "imputed_value_int64s";
  const std::optional<Tensor> fill = ListOf(node, {name});
  if (!fill) return b.Fail("needs ", name, " for ", LongDTypeName(x.dtype()));
  const double replaced = node.attrs().GetFloat("replaced_value_float");
  Value is_missing = std::isnan(replaced) ? IsNan(b, x) : b.Equal(x, replaced);
  if (!is_float) {
    is_missing =
        b.Equal(b.Cast(x, DType::kI64),
                b.IntScalar(node.attrs().GetInt("replaced_value_int64")));
  }
  return b.Select(is_missing, ForFeatures(b, x, *fill), x);
}

Value Scaler(OpBuilder b, const Node& node) {
  Value x = node.input();
  if (x.dtype() != DType::kF64) x = b.Cast(x, DType::kF32);
  if (const auto offset = ListOf(node, {"offset"}))
    x = b.Sub(x, ForFeatures(b, x, *offset));
  if (const auto scale = ListOf(node, {"scale"}))
    x = b.Mul(x, ForFeatures(b, x, *scale));
  return b.Cast(x, DType::kF32);
}

Value Normalizer(OpBuilder b, const Node& node) {
  const std::string norm = Choice(b, node, "norm", {"MAX", "L1", "L2"});
  const Value x = b.Cast(Features(b, node), DType::kF32);
  Value size = b.ReduceMax(x, {1});
  if (norm == "L1") size = b.ReduceSum(b.Abs(x), {1});
  if (norm == "L2") size = Root(b, b.ReduceSum(b.Square(x), {1}), 2);
  return b.Reshape(b.Div(x, b.Select(b.Equal(size, 0), 1, size)),
                   node.input().shape());
}

Value Binarizer(OpBuilder b, const Node& node) {
  const Value x = node.input();
  return b.Cast(b.Greater(AsReal(b, x), node.attrs().GetFloat("threshold")),
                x.dtype());
}

// Each input is cut or filled up to its stated width.
Value FeatureVectorizer(OpBuilder b, const Node& node) {
  const Ints widths = node.attrs().GetInts("inputdimensions");
  if (!Require(b, widths.size() == node.inputs().size(),
               "inputdimensions needs an element for each input")) {
    return {};
  }
  Values parts;
  for (size_t i = 0; i < widths.size(); ++i) {
    const Value x = node.inputs()[i];
    if (!RequireExtent(b, widths[i], 0, "an input's width")) return {};
    const Value rows =
        b.Cast(ToMatrix(b, x, x.rank() > 1 ? 1 : 0), DType::kF32);
    const int64_t kept = std::min(widths[i], rows.dim(1));
    parts.push_back(PadAxis(b, b.SliceAxis(rows, 1, 0, kept), 1, 0,
                            widths[i] - kept, b.Scalar(DType::kF32, 0)));
  }
  return b.Concat(parts, 1);
}

}  // namespace

void AddPreprocessing(Registry& registry) {
  registry.AddOp({.key = Key("ArrayFeatureExtractor"),
                  .inputs = {2},
                  .decompose = ArrayFeatureExtractor});
  registry.AddOp({.key = Key("Binarizer"),
                  .attributes = "threshold:float?",
                  .decompose = Binarizer,
                  .roles = {{InputRole::kSetting}}});
  registry.AddOp({.key = Key("FeatureVectorizer"),
                  .inputs = {1, kVariadic},
                  .attributes = "inputdimensions:ints",
                  .decompose = FeatureVectorizer});
  registry.AddOp({.key = Key("Imputer"),
                  .attributes =
                      "imputed_value_floats:floats? imputed_value_int64s:ints? "
                      "replaced_value_float:float? replaced_value_int64:int?",
                  .decompose = Imputer});
  registry.AddOp({.key = Key("Normalizer"),
                  .attributes = "norm:string?",
                  .decompose = Normalizer});
  registry.AddOp({.key = Key("Scaler"),
                  .attributes = "offset:floats? scale:floats?",
                  .decompose = Scaler});
}

}  // namespace benday::onnx_ops::ml
