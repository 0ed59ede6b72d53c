#include "ops/onnx_ml/families.h"

#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <numbers>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace benday::onnx_ops::ml {
namespace {

// The approximation of Winitzki that ONNX Runtime has for the inverse of erf.
Value Probit(OpBuilder b, Value chance) {
  constexpr double kFit = 0.147;
  const Value x = b.Sub(b.Mul(chance, 2), 1);
  const Value log = b.Log(b.Sub(1, b.Square(x)));
  const Value middle = b.Add(b.Mul(log, 0.5), 2 / (std::numbers::pi * kFit));
  const Value size =
      b.Sqrt(b.Sub(b.Sqrt(b.Sub(b.Square(middle), b.Div(log, kFit))), middle));
  return b.Mul(b.Mul(b.Sign(x), size), std::numbers::sqrt2);
}

}  // namespace

std::optional<Tensor> ListOf(const Node& node,
                             std::initializer_list<std::string_view> names) {
  const Attributes& attrs = node.attrs();
  for (const std::string_view name : names) {
    if (const Tensor* tensor = attrs.GetTensor(name))
      return tensor->Reshaped({tensor->size()});
    if (const Ints list = attrs.GetInts(name); !list.empty()) {
      return Tensor::Of<int64_t>({std::ssize(list)}, list);
    }
    if (const std::vector<double> list = attrs.GetFloats(name); !list.empty()) {
      return Tensor::Of<float>({std::ssize(list)}, {list.begin(), list.end()});
    }
    if (const std::vector<std::string> list = attrs.GetStrings(name);
        !list.empty()) {
      return Tensor::OfStrings({std::ssize(list)}, list);
    }
  }
  return std::nullopt;
}

Value Features(OpBuilder b, const Node& node) {
  Value x = node.input();
  if (!RequireRank(b, x, 1, 2, "the input")) return {};
  if (x.rank() == 1) x = b.Reshape(x, {1, x.size()});
  return x.dtype() == DType::kF64 ? x : b.Cast(x, DType::kF32);
}

Value Numbers(OpBuilder b, const Node& node, std::string_view name,
              const Shape& shape, DType dtype, bool may_lack) {
  const std::vector<double> numbers = node.attrs().GetFloats(name);
  if (numbers.empty() && may_lack) return b.Full({dtype, shape}, 0);
  const TensorType type = {dtype, shape};
  if (!Require(b, type.Validate().ok() && type.size() == std::ssize(numbers),
               name, " must fill the shape ", ShapeToString(shape),
               ", but has ", numbers.size(), " elements")) {
    return {};
  }
  const absl::StatusOr<Tensor> tensor =
      Tensor::Of<double>(shape, numbers).Cast(dtype);
  return tensor.ok() ? b.Constant(*tensor)
                     : b.builder().FailWith(tensor.status());
}

Value ClassLabels(OpBuilder b, const Node& node) {
  const std::optional<Tensor> labels = ListOf(
      node, {"classlabels_strings", "classlabels_int64s", "classlabels_ints"});
  return labels ? b.Constant(*labels) : b.Fail("it has no class labels");
}

Value BestLabels(OpBuilder b, Value labels, Value scores) {
  Require(b, labels.size() == scores.dim(1), "it has ", labels.size(),
          " labels for ", scores.dim(1), " classes");
  return b.Gather(labels, DropAxes(b, ArgExtreme(b, scores, 1), {1}), 0);
}

Value BothClasses(OpBuilder b, Value second, bool is_probability) {
  return b.Concat({is_probability ? b.Sub(1, second) : b.Neg(second), second},
                  1);
}

Value Transformed(OpBuilder b, Value scores, std::string_view transform) {
  if (transform == "LOGISTIC") return b.Sigmoid(scores);
  if (transform == "SOFTMAX") return b.Unary(op::kSoftmax, scores);
  if (transform == "PROBIT") return Probit(b, scores);
  if (transform != "SOFTMAX_ZERO") return scores;
  constexpr double kNegligible = 1e-7;
  return b.Unary(op::kSoftmax, b.Select(b.Greater(b.Abs(scores), kNegligible),
                                        scores, -kInfinity));
}

std::string TransformOf(OpBuilder b, const Node& node) {
  return Choice(b, node, "post_transform",
                {"NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"});
}

}  // namespace benday::onnx_ops::ml
