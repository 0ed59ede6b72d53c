// Where one projection gives the queries, keys and values, attention reads them
// where they lie, and writes their gradients side by side.

#include <algorithm>
#include <cstdint>
#include <string>
#include <utility>

#include "backends/cpu/kernels.h"
#include "core/base/status.h"
#include "core/ir/op.h"
#include "core/ir/rewrite.h"
#include "core/plugin/pass.h"
#include "ops/op_builder.h"

namespace benday::cpu {
namespace {

constexpr int kParts = 3;
constexpr int kPartAxis = 2;

Shape PackedShape(const Shape& part) {
  return {part[0], part[1], kParts, part[2], part[3]};
}

Shape PartShape(const Shape& packed) {
  return {packed[0], packed[1], packed[3], packed[4]};
}

absl::StatusOr<Types> Infer(const Node& node) {
  const Value x = node.input(0);
  if (x.rank() != 5 || x.dim(kPartAxis) != kParts || x.size() == 0 ||
      x.dtype() != DType::kF32) {
    return Invalid("takes f32[B,S,3,H,D], not ", x.type().ToString());
  }
  const TensorType part = {x.dtype(), PartShape(x.shape())};
  const Shape scores = {x.dim(0), x.dim(3), x.dim(1), x.dim(1)};
  const Value mask = node.input(1);
  if (mask.dtype() != x.dtype() || mask.rank() != 4 ||
      BroadcastShapes(mask.shape(), scores) != scores ||
      node.input(2).type() != TensorType{DType::kI64}) {
    return Invalid("takes a mask for ", ShapeToString(scores), " and a key");
  }
  if (node.is(kPackedAttention)) return Types{part};
  if (node.input(3).type() != part) {
    return Invalid("the gradient is not ", part.ToString());
  }
  return Types{x.type()};
}

Value Decomposed(OpBuilder b, const Node& node) {
  const Value x = node.input(0);
  Shape sizes = x.shape();
  sizes[kPartAxis] = 1;
  Values inputs;
  for (int64_t i = 0; i < kParts; ++i) {
    const Value part = b.Emit(op::kSlice, x,
                              {{"starts", Ints{0, 0, i, 0, 0}},
                               {"sizes", sizes},
                               {"steps", Ints(sizes.size(), 1)}});
    inputs.push_back(b.Reshape(part, PartShape(sizes)));
  }
  inputs.insert(inputs.end(), node.inputs().begin() + 1, node.inputs().end());
  if (node.is(kPackedAttention)) {
    return b.Emit(op::kAttention, inputs, node.attrs());
  }
  Values parts = b.builder().EmitAll(op::kAttentionGrad, inputs, node.attrs());
  for (Value& part : parts) part = b.Reshape(part, sizes);
  return b.Emit(op::kConcat, parts, {{"axis", kPartAxis}});
}

// Whether the axes before `axis` are the tokens of `q`.
bool FollowsTokens(const Shape& shape, int64_t axis, Value q) {
  return ElementCount(absl::MakeConstSpan(shape).first(axis)) ==
         q.dim(0) * q.dim(1);
}

// Whether `slice` takes that third of each token's elements.
bool TakesPart(const Node& slice, int part, Value q) {
  const Shape& whole = slice.input().shape();
  const Shape& sizes = slice.output().shape();
  const int64_t axis = std::ranges::mismatch(whole, sizes).in1 - whole.begin();
  if (axis == std::ssize(whole) || whole[axis] != kParts * sizes[axis] ||
      slice.input().size() != kParts * q.size()) {
    return false;
  }
  Ints starts(whole.size());
  starts[axis] = part * sizes[axis];
  return FollowsTokens(whole, axis, q) &&
         slice.attrs().GetInts("starts") == starts &&
         slice.attrs().GetInts("steps") == Ints(whole.size(), 1);
}

// The inputs of the packed op, or none.
Values PackedInputs(OpBuilder b, const Node& attention) {
  if (!HasF32Elements(attention)) return {};
  const Value q = attention.input(0);
  Value whole;
  for (int i = 0; i < kParts; ++i) {
    const Node* slice = SourceOf(attention, i, op::kSlice, /*sole=*/false);
    if (slice == nullptr || attention.input(i).type() != q.type() ||
        !TakesPart(*slice, i, q) || (i > 0 && slice->input() != whole)) {
      return {};
    }
    whole = slice->input();
  }
  Values inputs(attention.inputs().begin() + kParts, attention.inputs().end());
  inputs.insert(inputs.begin(), b.Reshape(whole, PackedShape(q.shape())));
  return inputs;
}

Value PackForward(OpBuilder b, const Node& attention) {
  const Values inputs = PackedInputs(b, attention);
  if (inputs.empty()) return {};
  return b.Emit(kPackedAttention, inputs, attention.attrs());
}

Value BeforeReshapes(Value value) {
  while (value.producer() != nullptr && value.producer()->is(op::kReshape)) {
    value = value.producer()->input();
  }
  return value;
}

Value PackBackward(OpBuilder b, const Node& concat) {
  const Node* gradient = SourceOf(concat, 0, op::kAttentionGrad, /*sole=*/true);
  if (gradient == nullptr || concat.input_count() != kParts ||
      !FollowsTokens(concat.output().shape(), concat.attrs().GetInt("axis"),
                     gradient->input(0))) {
    return {};
  }
  for (int i = 0; i < kParts; ++i) {
    if (SourceOf(concat, i, op::kAttentionGrad, /*sole=*/true) != gradient ||
        BeforeReshapes(concat.input(i)) != gradient->output(i)) {
      return {};
    }
  }
  const Values inputs = PackedInputs(b, *gradient);
  if (inputs.empty()) return {};
  b.builder().set_origin(gradient->origin());
  return b.Reshape(b.Emit(kPackedAttentionGrad, inputs, gradient->attrs()),
                   concat.output().shape());
}

absl::StatusOr<bool> Run(Program& program, const PassContext& context) {
  return Rewrite(context.registry, *program.graph,
                 {{op::kAttention, PackForward}, {op::kConcat, PackBackward}});
}

}  // namespace

void AddPackedAttention(Registry& registry) {
  for (const auto& [key, inputs] :
       {std::pair{kPackedAttention, 3}, {kPackedAttentionGrad, 4}}) {
    registry.AddOp({.key = std::string(key),
                    .inputs = {inputs},
                    .attributes = "scale:float ratio:float? stream:int? "
                                  "offset:int? zero_masked_rows:int?",
                    .infer = Infer,
                    .decompose = Decomposed});
  }
  registry.AddPass({"cpu_pack_attention", Stage::kBackend, 10, Run, kBackend});
}

}  // namespace benday::cpu
