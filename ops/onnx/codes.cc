#include "ops/onnx/codes.h"

#include <algorithm>
#include <cstddef>
#include <string_view>

#include "ops/type_rules.h"

namespace benday::onnx_ops {
namespace {

constexpr char kCoded[] = "coded";

// Their results are some of their operands' elements, or for Resize a blend.
constexpr std::string_view kSelecting[] = {
    "Clip",          "Concat",    "DepthToSpace",   "Expand",
    "Flatten",       "Gather",    "GatherElements", "GatherND",
    "GlobalMaxPool", "Max",       "MaxPool",        "Min",
    "Pad",           "ReduceMax", "ReduceMin",      "Relu",
    "Reshape",       "Resize",    "Slice",          "SpaceToDepth",
    "Split",         "Squeeze",   "Tile",           "Transpose",
    "Unsqueeze",     "Where"};

absl::StatusOr<Types> InferCoded(const Node& node) {
  ABSL_RETURN_IF_ERROR(ExpectType(
      node.input(1), {DType::kF32, node.input().shape()}, "the levels"));
  return Types{node.input().type()};
}

// A float bias is divided by the scale, rounded and added to the integer sums.
Value LevelsOfBias(OpBuilder b, Value x) {
  const Node* node = x.producer();
  if (node != nullptr && node->is(op::kReshape)) {
    return b.Reshape(LevelsOfBias(b, node->input()), x.shape());
  }
  const Node* rounding = node != nullptr && node->is(op::kCast)
                             ? node->input().producer()
                             : nullptr;
  if (rounding == nullptr ||
      !(rounding->is(op::kFloor) || rounding->is(op::kRound))) {
    return AsLevels(b, x);
  }
  return b.Cast(Through(b, rounding->op(), rounding->inputs()), DType::kF32);
}

// As a cast to integers does.
Value Truncated(OpBuilder b, Value x) {
  return b.Select(b.Less(x, 0), b.Neg(Through(b, op::kFloor, b.Neg(x))),
                  Through(b, op::kFloor, x));
}

}  // namespace

OpDef CodedDefinition() {
  return {.key = kCoded,
          .inputs = {2},
          .infer = InferCoded,
          .decompose = [](Builder&, const Node& node) { return node.input(); }};
}

Value Coded(OpBuilder b, Value exact, Value levels) {
  return b.Emit(kCoded, {exact, b.Cast(levels, DType::kF32)});
}

Value LevelsOf(Value x) {
  const Node* node = x.producer();
  return node != nullptr && node->is(kCoded) ? node->input(1) : Value();
}

Value AsLevels(OpBuilder b, Value x) {
  const Value levels = LevelsOf(x);
  return levels ? levels : b.Cast(x, DType::kF32);
}

Value Through(OpBuilder b, op::Key key, const Values& operands) {
  return b.Emit(key, operands, {{"through", 1}});
}

Values OnLevels(OpBuilder b, const Node& node, const OnnxOp& op) {
  const auto coded = std::ranges::find_if(node.inputs(), [](Value input) {
    return static_cast<bool>(LevelsOf(input));
  });
  if (coded == node.inputs().end()) return {};
  const DType dtype = coded->dtype();
  const auto apply = [&](const Values& inputs) {
    return op.rule(b,
                   Node(node.def(), inputs, node.attrs(), {}, node.origin()));
  };
  if (op.type == "Cast") {
    const bool to_float = IsFloat(TypeAttribute(b, node, "to", dtype));
    return to_float ? apply(LevelsOf(*coded)) : Values();
  }
  // Sums may be too large for f32, and only they cannot wrap.
  const bool are_sums = dtype == DType::kI32;
  if (op.type == "Add" && are_sums) {
    const Values levels =
        apply({LevelsOfBias(b, node.input(0)), LevelsOfBias(b, node.input(1))});
    return Coded(b, apply(node.inputs()).Get(0), levels.Get(0));
  }
  const Value data = node.input(op.type == "Where" ? 1 : 0);
  if (std::ranges::count(kSelecting, op.type) == 0 || data.dtype() != dtype ||
      (are_sums && !LevelsOf(data))) {
    return {};
  }
  Values inputs = node.inputs();
  for (Value& input : inputs) {
    const bool is_index = are_sums && !LevelsOf(input);
    if (input && input.dtype() == dtype && !is_index)
      input = AsLevels(b, input);
  }
  Values outputs = apply(inputs);
  const Values sums = are_sums ? apply(node.inputs()) : Values();
  for (size_t i = 0; i < outputs.size(); ++i) {
    Value levels = outputs[i];
    if (!levels || levels.dtype() != DType::kF32) continue;
    if (op.type == "Resize") levels = Truncated(b, levels);
    outputs[i] =
        Coded(b, are_sums ? sums.Get(i) : b.Cast(levels, dtype), levels);
  }
  return outputs;
}

}  // namespace benday::onnx_ops
