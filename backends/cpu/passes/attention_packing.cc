// Where one projection gives the queries, keys and values, attention reads them
// where they lie, and writes their gradients side by side.

#include <algorithm>
#include <cstdint>

#include "backends/cpu/attention_ops.h"
#include "backends/cpu/passes/passes.h"
#include "core/base/status.h"
#include "core/ir/rewrite.h"
#include "core/plugin/pass.h"
#include "ops/composites/vocabulary.h"
#include "ops/op_builder.h"

namespace benday::cpu {
namespace {

constexpr int kParts = kAttentionParts;

Shape PackedShape(const Shape& part) {
  return {part[0], part[1], kParts, part[2], part[3]};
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
  if (!HasF32Elements(attention) || attention.attrs().GetBool(op::kGivesMask))
    return {};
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
  return b.Emit(kAttention, inputs, attention.attrs());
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
  return b.Reshape(b.Emit(kAttentionGrad, inputs, gradient->attrs()),
                   concat.output().shape());
}

absl::StatusOr<bool> Run(Program& program, const PassContext& context) {
  return Rewrite(context.registry, *program.graph,
                 {{op::kAttention, PackForward}, {op::kConcat, PackBackward}});
}

}  // namespace

void AddAttentionPacking(Registry& registry) {
  registry.AddPass(
      {.name = "cpu_pack_attention",
       .section = Section::kBackend,
       .after = {"cpu_fold_adds"},
       .run = Run,
       .backend = kBackend,
       .summary =
           "Reads queries, keys and values where one projection leaves them"});
}

}  // namespace benday::cpu
