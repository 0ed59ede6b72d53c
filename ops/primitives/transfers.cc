// Primitives that move values between memories, devices and replicas.

#include <cstdint>
#include <string>

#include "core/base/rounding.h"
#include "ops/op_builder.h"
#include "ops/primitives/families.h"
#include "ops/type_rules.h"

namespace benday {
namespace {

absl::StatusOr<Types> InferTransfer(const Node& node) {
  const bool loads = node.is(op::kLoad);
  for (Value input : node.inputs()) {
    if ((input.type().space == MemorySpace::kStreaming) != loads) {
      return Invalid("it takes values in ", loads ? "streaming" : "device",
                     " memory");
    }
  }
  return Types{
      {node.input().dtype(), node.input().shape(),
       node.is(op::kStore) ? MemorySpace::kStreaming : MemorySpace::kDevice}};
}

Value TransferGradient(OpBuilder b, const Node& node, const Cotangents& c) {
  if (node.is(op::kCopy)) return c.dy[0];
  return b.Emit(node.is(op::kLoad) ? op::kStore : op::kLoad, c.dy[0]);
}

absl::StatusOr<Types> InferZeros(const Node& node) {
  const Attributes& attrs = node.attrs();
  return Types{{attrs.GetDType("to"), attrs.GetInts("shape"),
                attrs.GetBool("streaming") ? MemorySpace::kStreaming
                                           : MemorySpace::kDevice}};
}

absl::StatusOr<Types> InferRingAccess(const Node& node) {
  const Value ring = node.input();
  if (ring.rank() == 0 || ring.dim(0) == 0) return Invalid("a ring is empty");
  ABSL_RETURN_IF_ERROR(
      ExpectType(node.input(1), {DType::kI64, {}}, "the index"));
  const TensorType entry = {
      ring.dtype(), Shape(ring.shape().begin() + 1, ring.shape().end())};
  if (node.is(op::kRestore)) return Types{entry};
  ABSL_RETURN_IF_ERROR(ExpectType(node.input(2), entry, "the entry"));
  return Types{ring.type()};
}

absl::StatusOr<int64_t> GroupSize(const Attributes& attrs) {
  const int64_t replicas = attrs.GetInt("replicas");
  const int64_t size = attrs.GetInt("group_size", replicas);
  const int64_t stride = attrs.GetInt("group_stride", 1);
  if (replicas < 1 || size < 1 || stride < 1 || replicas % size != 0 ||
      replicas / size % stride != 0) {
    return Invalid(replicas, " replicas do not make groups of ", size,
                   " that are ", stride, " apart");
  }
  const std::string combine = attrs.GetString("combine", "add");
  if (combine != "add" && combine != "mul" && combine != "max" &&
      combine != "min") {
    return Invalid("it cannot combine by '", combine, "'");
  }
  return size;
}

absl::StatusOr<Types> InferCollective(const Node& node) {
  ABSL_ASSIGN_OR_RETURN(const int64_t members, GroupSize(node.attrs()));
  if (node.is(op::kReplicaIndex)) return Types{{DType::kI64, {}}};
  const Value x = node.input();
  const auto piece_of = [&](const TensorType& whole) {
    return TensorType{whole.dtype, {CeilDiv(whole.size(), members)}};
  };
  if (node.is(op::kAllReduce)) return Types{x.type()};
  if (!node.is(op::kAllGather)) return Types{piece_of(x.type())};
  const TensorType whole = {x.dtype(), node.attrs().GetInts("shape")};
  ABSL_RETURN_IF_ERROR(whole.Validate());
  ABSL_RETURN_IF_ERROR(ExpectType(x, piece_of(whole), "a piece"));
  return Types{whole};
}

// Of the sum of the replicas' losses.
Value ReductionGradient(OpBuilder b, const Node& node, const Cotangents& c) {
  Attributes attrs = node.attrs();
  if (attrs.GetString("combine", "add") != "add") {
    return b.Fail("only a sum over the replicas has a gradient");
  }
  if (node.is(op::kAllReduce)) return b.Emit(op::kAllReduce, c.dy[0], attrs);
  attrs.Set("shape", node.input().shape()).Erase("combine");
  return b.Emit(op::kAllGather, c.dy[0], attrs);
}

}  // namespace

void AddTransferOps(Registry& registry) {
  for (op::Key key : {op::kLoad, op::kStore, op::kCopy}) {
    registry.AddOp({.key = std::string(key),
                    .inputs = {1, key == op::kLoad ? 2 : 1},
                    .infer = InferTransfer,
                    .gradient = TransferGradient,
                    .exact = true,
                    .takes_strings = true});
  }
  registry.AddOp({.key = std::string(op::kZeros),
                  .inputs = {0},
                  .attributes = "to:string shape:ints streaming:int?",
                  .infer = InferZeros,
                  .exact = true,
                  .takes_strings = true});
  registry.AddOp({.key = std::string(op::kStash),
                  .inputs = {3},
                  .infer = InferRingAccess,
                  .may_overwrite = OverwritesFirstInput,
                  .exact = true,
                  .takes_strings = true});
  registry.AddOp({.key = std::string(op::kRestore),
                  .inputs = {2},
                  .infer = InferRingAccess,
                  .exact = true,
                  .takes_strings = true});

  const auto add_collective = [&](op::Key key, int inputs,
                                  const std::string& attributes) {
    OpDef def = {
        .key = std::string(key),
        .inputs = {inputs},
        .attributes =
            "replicas:int group_size:int? group_stride:int?" + attributes,
        .infer = InferCollective,
        .exact = key == op::kAllGather || key == op::kShard,
        .collective = true};
    if (key == op::kAllReduce || key == op::kReduceScatter) {
      def.gradient = ReductionGradient;
    }
    registry.AddOp(def);
  };
  add_collective(op::kAllReduce, 1, " combine:string?");
  add_collective(op::kReduceScatter, 1, " combine:string?");
  add_collective(op::kAllGather, 1, " shape:ints");
  add_collective(op::kShard, 1, "");
  add_collective(op::kReplicaIndex, 0, "");
}

}  // namespace benday
