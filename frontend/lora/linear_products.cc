#include "frontend/lora/linear_products.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <set>
#include <string>

#include "frontend/model_queries.h"

namespace benday {
namespace {

bool IsEither(const ModelNode* node, Words op_types) {
  return IsOp(node, op_types) || IsMicrosoftOp(node, op_types);
}

std::string InputOf(const ModelNode& node, size_t input) {
  return input < node.inputs.size() ? node.inputs[input] : "";
}

std::string FirstOutput(const ModelNode* node) {
  return node == nullptr || node->outputs.empty() ? "" : node->outputs[0];
}

}  // namespace

GraphScope::GraphScope(const ModelGraph& graph, const GraphScope* outer)
    : outer_(outer) {
  for (const ModelNode& node : graph.nodes) {
    for (const std::string& output : node.outputs) {
      if (!output.empty()) producers_[output] = &node;
    }
  }
  for (const Initializer& stored : graph.initializers)
    stored_[stored.name] = &stored.tensor;
}

const ModelNode* GraphScope::Producer(const std::string& tensor) const {
  if (const auto found = producers_.find(tensor); found != producers_.end())
    return found->second;
  return outer_ != nullptr ? outer_->Producer(tensor) : nullptr;
}

const Tensor* GraphScope::Stored(const std::string& tensor) const {
  const auto found = stored_.find(tensor);
  if (outer_ == nullptr)
    return found != stored_.end() ? found->second : nullptr;
  return found == stored_.end() && !producers_.contains(tensor)
             ? outer_->Stored(tensor)
             : nullptr;
}

bool GraphScope::IsConstant(std::string tensor) const {
  while (IsEither(Producer(tensor), {"Cast", "DequantizeLinear", "Identity",
                                     "Reshape", "Transpose"})) {
    tensor = InputOf(*Producer(tensor), 0);
  }
  return Stored(tensor) != nullptr || IsOp(Producer(tensor), {"Constant"});
}

std::optional<LinearProduct> GraphScope::Trace(const ModelNode& node,
                                               size_t input,
                                               bool by_outputs) const {
  LinearProduct product = {.node = &node,
                           .weight = InputOf(node, input),
                           .is_float = true,
                           .stored_by_outputs = by_outputs,
                           .read_by_outputs = by_outputs,
                           .x = InputOf(node, 0)};
  std::optional<DType> dtype;
  while (const ModelNode* step = Producer(product.weight)) {
    if (IsOp(step, {"Transpose"})) {
      product.stored_by_outputs ^= step->attrs.GetInts("perm") != Ints{0, 1};
    } else if (IsOp(step, {"Cast"})) {
      if (!dtype) dtype = DTypeFromOnnx(step->attrs.GetInt("to"));
    } else if (IsEither(step, {"DequantizeLinear", "QuantizeLinear"})) {
      const Tensor* scale = Stored(InputOf(*step, 1));
      if (!dtype) dtype = scale != nullptr ? scale->dtype() : DType::kF32;
      product.is_float = false;
    } else if (!IsOp(step, {"Identity"})) {
      return std::nullopt;
    }
    product.way.push_back(step);
    product.weight = InputOf(*step, 0);
  }
  const Tensor* matrix = Stored(product.weight);
  if (matrix == nullptr || matrix->shape().size() != 2 || matrix->size() == 0 ||
      IsConstant(product.x))
    return std::nullopt;
  product.in = matrix->shape()[product.stored_by_outputs ? 1 : 0];
  product.out = matrix->size() / product.in;
  product.is_float &= IsFloat(matrix->dtype());
  product.dtype = dtype.value_or(matrix->dtype());
  return product;
}

std::optional<LinearProduct> GraphScope::OfFloats(const ModelNode& node) const {
  const Attributes& attrs = node.attrs;
  if (attrs.GetBool("transA") || attrs.GetBool("transBatchA"))
    return std::nullopt;
  std::optional<LinearProduct> product =
      Trace(node, 1, attrs.GetBool("transB"));
  if (!product || !IsFloat(product->dtype)) return std::nullopt;
  product->gain = attrs.GetFloat("alpha", 1);
  product->is_inside = node.op_type == "Attention" || attrs.Has("activation");
  return product->gain != 0 ? product : std::nullopt;
}

std::optional<LinearProduct> GraphScope::OfBlocks(const ModelNode& node) const {
  const Tensor* scales = Stored(InputOf(node, 2));
  const Tensor* codes = Stored(InputOf(node, 1));
  const int64_t in = node.attrs.GetInt("K");
  const int64_t out = node.attrs.GetInt("N");
  constexpr int64_t kMostInAByte = 4;
  if (scales == nullptr || codes == nullptr || in < 1 || out < 1 ||
      in > codes->size() * kMostInAByte / out ||
      !node.attrs.GetBool("transB", true)) {
    return std::nullopt;
  }
  return LinearProduct{.node = &node,
                       .weight = node.inputs[1],
                       .in = in,
                       .out = out,
                       .x = node.inputs[0],
                       .dtype = scales->dtype()};
}

std::optional<LinearProduct> GraphScope::OfBytes(const ModelNode& node) const {
  const bool is_static = IsOneOf(node.op_type, {"QGemm", "QLinearMatMul"});
  std::optional<LinearProduct> product =
      Trace(node, is_static ? 3 : 1, node.attrs.GetBool("transB"));
  if (!product || node.attrs.GetBool("transA")) return std::nullopt;
  product->dtype = DType::kF32;
  if (is_static) {
    product->x_grid = {InputOf(node, 1), InputOf(node, 2)};
    const size_t scale = node.op_type == "QGemm" ? 7 : 6;
    if (!InputOf(node, scale).empty())
      product->y_grid = {InputOf(node, scale), InputOf(node, scale + 1)};
  } else if (node.op_type != "DynamicQuantizeMatMul") {
    const ModelNode* quantiser = Producer(product->x);
    if (!IsOp(quantiser, {"DynamicQuantizeLinear"})) return std::nullopt;
    product->x = InputOf(*quantiser, 0);
  }
  return product;
}

std::optional<LinearProduct> GraphScope::ProductOf(
    const ModelNode& node) const {
  if (FirstOutput(&node).empty()) return std::nullopt;
  if (IsOp(&node, {"Gemm", "MatMul"}) ||
      IsMicrosoftOp(&node, {"Attention", "FusedGemm", "FusedMatMul"})) {
    return OfFloats(node);
  }
  if (IsMicrosoftOp(&node, {"MatMulBnb4", "MatMulNBits"}))
    return OfBlocks(node);
  if (IsOp(&node, {"QLinearMatMul"}) ||
      IsMicrosoftOp(
          &node, {"DynamicQuantizeMatMul", "MatMulIntegerToFloat", "QGemm"})) {
    return OfBytes(node);
  }
  // Integer sums are reals again once they have been scaled.
  for (size_t side = 0; IsOp(&node, {"Mul"}) && side < 2; ++side) {
    const ModelNode* cast = Producer(InputOf(node, side));
    const ModelNode* sums =
        IsOp(cast, {"Cast"}) ? Producer(InputOf(*cast, 0)) : nullptr;
    if (IsOp(sums, {"MatMulInteger"})) return OfBytes(*sums);
  }
  return std::nullopt;
}

std::set<std::string> GraphScope::WeightsOfScores(std::string tensor) const {
  std::set<std::string> weights;
  while (const ModelNode* node = Producer(tensor)) {
    if (const std::optional<LinearProduct> product = ProductOf(*node))
      return {product->weight};
    if (IsOp(node, {"If"})) {
      const size_t output =
          std::ranges::find(node->outputs, tensor) - node->outputs.begin();
      for (const ModelGraph* branch : node->Subgraphs()) {
        if (output >= branch->outputs.size()) continue;
        weights.merge(GraphScope(*branch, this)
                          .WeightsOfScores(branch->outputs[output].name));
      }
    }
    if (IsOp(node, {"Add", "Div", "Mul"}) ||
        IsMicrosoftOp(node, {"QLinearAdd"})) {
      const std::string other = InputOf(*node, node->domain.empty() ? 1 : 3);
      if (!IsConstant(other) && !IsConstant(InputOf(*node, 0))) break;
      tensor = IsConstant(other) ? InputOf(*node, 0) : other;
    } else if (IsEither(node, {"DequantizeLinear", "LogSoftmax",
                               "NegativeLogLikelihoodLoss", "QuantizeLinear",
                               "Sigmoid", "Softmax", "SoftmaxCrossEntropyLoss",
                               "Split", "Tanh"})) {
      tensor = InputOf(*node, 0);
    } else {
      tensor = RearrangedInput(node).value_or("");
    }
  }
  return weights;
}

}  // namespace benday
