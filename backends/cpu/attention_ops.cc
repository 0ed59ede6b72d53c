#include "backends/cpu/attention_ops.h"

#include <cstdint>
#include <string>

#include "backends/cpu/ops.h"
#include "core/base/status.h"
#include "core/ir/op.h"
#include "ops/composites/vocabulary.h"
#include "ops/op_builder.h"

namespace benday::cpu {
namespace {

constexpr int kPartAxis = 2;

// As [B,tokens,H,width].
Shape PartShape(const Node& node, int part) {
  if (!HasPackedParts(node)) return node.input(part).shape();
  Shape shape = node.input(0).shape();
  shape.erase(shape.begin() + kPartAxis);
  return shape;
}

absl::Status CheckParts(const Node& node) {
  for (int i = 0; i < MaskInput(node); ++i) {
    const Value x = node.input(i);
    if (!IsFactor(node, i) || x.dtype() != node.input().dtype() ||
        x.size() == 0 ||
        (HasPackedParts(node) ? x.dim(kPartAxis) != kAttentionParts
                              : x.rank() != 4)) {
      return Invalid("takes f32[B,S,3,H,D] or three of f32[B,S,H,D], not ",
                     x.type().ToString());
    }
  }
  const Shape q = PartShape(node, 0);
  const Shape k = PartShape(node, 1);
  const Shape v = PartShape(node, 2);
  if (k != Shape{q[0], k[1], k[2], q[3]} ||
      v != Shape{q[0], k[1], k[2], v[3]} || q[2] % k[2] != 0) {
    return Invalid("the shapes of its queries, keys and values disagree");
  }
  return absl::OkStatus();
}

absl::StatusOr<Types> Infer(const Node& node) {
  ABSL_RETURN_IF_ERROR(CheckParts(node));
  const TensorType skipped = {.shape = {node.attrs().GetInt("offset")}};
  ABSL_RETURN_IF_ERROR(InContext("the offset", skipped.Validate()));
  if (const double ratio = node.attrs().GetFloat("ratio");
      !(ratio >= 0 && ratio < 1)) {
    return Invalid("the ratio must be in [0, 1), not ", ratio);
  }
  Shape shape = PartShape(node, 0);
  const Shape v = PartShape(node, 2);
  const Value mask = node.input(MaskInput(node));
  ABSL_ASSIGN_OR_RETURN(
      const Shape scores,
      op::MaskShape(node.attrs(), mask, {shape[0], shape[2], shape[1], v[1]}));
  if (mask.dtype() != DType::kF32 || mask.rank() != 4 ||
      BroadcastShapes(mask.shape(), scores) != scores) {
    return Invalid("takes a mask for ", ShapeToString(scores));
  }
  shape.back() = v.back();
  Types forward = {{DType::kF32, shape}};
  if (node.attrs().GetBool("keeps")) forward.push_back(KeptType(node));

  Types parts;
  Types rest;
  for (int i = 0; i < node.input_count(); ++i) {
    if (i == MaskInput(node)) continue;
    (i < MaskInput(node) ? parts : rest).push_back(node.input(i).type());
  }
  for (TensorType& part : parts) {
    part.dtype = DType::kF32;
    part.shape.end()[-2] = shape[2];
  }
  if (node.attrs().GetBool(op::kGivesMask)) {
    if (HasPackedParts(node)) return Invalid("packed parts give no mask");
    parts.push_back({DType::kF32, scores});
  }
  Types expected = IsAttentionGrad(node) ? forward : Types();
  expected.insert(expected.begin(), TensorType{DType::kI64});
  if (node.attrs().GetBool("reads") && !IsAttentionGrad(node)) {
    expected.push_back({DType::kI64, node.inputs().back().shape()});
  }
  if (rest != expected) {
    return Invalid("takes a key after its mask and, as a gradient, one input ",
                   "like each output of attention");
  }
  return IsAttentionGrad(node) ? parts : forward;
}

Values Unpacked(OpBuilder b, const Node& node) {
  Shape sizes = node.input(0).shape();
  sizes[kPartAxis] = 1;
  Values parts;
  for (int i = 0; i < kAttentionParts; ++i) {
    const Value part = b.Emit(op::kSlice, node.input(0),
                              {{"starts", Ints{0, 0, i, 0, 0}},
                               {"sizes", sizes},
                               {"steps", Ints(sizes.size(), 1)}});
    parts.push_back(b.Reshape(part, PartShape(node, i)));
  }
  return parts;
}

// The gradient recomputes the probabilities, so none need be kept.
Values Decomposed(OpBuilder b, const Node& node) {
  const bool keeps = node.attrs().GetBool("keeps");
  Values inputs = node.inputs();
  if (HasPackedParts(node)) {
    const Values parts = Unpacked(b, node);
    inputs.insert(inputs.erase(inputs.begin()), parts.begin(), parts.end());
  }
  for (int i = 0; i < kAttentionParts; ++i) inputs[i] = b.Widen(inputs[i]);
  Attributes attrs = node.attrs();
  attrs.Erase("keeps");
  attrs.Erase("reads");
  if (!IsAttentionGrad(node)) {
    if (node.attrs().GetBool("reads")) inputs.pop_back();
    Values outputs = b.Emit(op::kAttention, inputs, attrs);
    if (keeps) outputs.push_back(b.Full(KeptType(node), 0));
    return outputs;
  }
  if (keeps) inputs.pop_back();
  Values parts = b.builder().EmitAll(op::kAttentionGrad, inputs, attrs);
  if (!HasPackedParts(node)) return parts;
  Shape sizes = node.input(0).shape();
  sizes[kPartAxis] = 1;
  for (Value& part : parts) part = b.Reshape(part, sizes);
  return b.Emit(op::kConcat, parts, {{"axis", kPartAxis}});
}

}  // namespace

TensorType KeptType(const Node& node) {
  const Shape q = PartShape(node, 0);
  return {DType::kF32, {q[0], q[2], q[1], ScoreStride(PartShape(node, 1)[1])}};
}

void AddAttentionOps(Registry& registry) {
  for (const op::Key key : {kAttention, kAttentionGrad}) {
    registry.AddOp(
        {.key = std::string(key),
         .inputs = {3, 7},
         .attributes =
             "scale:float ratio:float? stream:int? "
             "offset:int? zero_masked_rows:int? zero_blind_rows:int? "
             "hides:int? trims:int? keeps:int? band:ints? rounds:int? "
             "reads:int? fills:string? gives_mask:int?",
         .infer = Infer,
         .decompose = Decomposed});
  }
}

}  // namespace benday::cpu
