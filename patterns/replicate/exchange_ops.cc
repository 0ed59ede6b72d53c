// Defines the ops of vocabulary.h, and builds them.

#include <cstdint>
#include <string>

#include "ops/op_builder.h"
#include "ops/type_rules.h"
#include "patterns/replicate/passes.h"
#include "patterns/replicate/vocabulary.h"

namespace benday {
namespace {

const TensorType& TicketType() {
  static const auto* const kType = new TensorType{DType::kI64, {}};
  return *kType;
}

absl::StatusOr<Types> InferTerm(const Node& node) {
  return Types{node.input().type()};
}

absl::StatusOr<Types> InferStart(const Node& node) {
  Types types;
  for (Value x : node.inputs()) {
    if (x.dtype() != node.input().dtype()) {
      return Invalid("its operands must have one element type");
    }
    types.push_back(x.type());
  }
  const std::string kind = node.attrs().GetString("kind");
  if (kind == op::kAllGather) {
    const Ints ranks = node.attrs().GetInts("ranks");
    const Ints dims = node.attrs().GetInts("dims");
    if (ranks.size() != types.size()) return Invalid("each piece needs a rank");
    auto next = dims.begin();
    for (size_t i = 0; i < types.size(); ++i) {
      if (ranks[i] < 0 || ranks[i] > dims.end() - next) {
        return Invalid("it has too few dims");
      }
      types[i].shape.assign(next, next + ranks[i]);
      next += ranks[i];
    }
  } else if (kind != op::kAllReduce && kind != op::kReduceScatter) {
    return Invalid("there is no exchange of the kind '", kind, "'");
  }
  types.push_back(TicketType());
  return types;
}

absl::StatusOr<Types> InferFinish(const Node& node) {
  ABSL_RETURN_IF_ERROR(
      ExpectType(node.inputs().back(), TicketType(), "the ticket"));
  Types types;
  for (Value y : node.inputs()) types.push_back(y.type());
  types.pop_back();
  return types;
}

absl::StatusOr<Types> InferAgree(const Node& /*node*/) {
  return Types{{DType::kBool, {}}};
}

bool OverwritesItsOwn(const Node& /*node*/, int output, int input) {
  return output == input;
}

}  // namespace

void AddExchangeOps(Registry& registry) {
  registry.AddOp({.key = std::string(op::kTerm),
                  .inputs = {2},
                  .attributes = "of:string",
                  .infer = InferTerm,
                  .view = ViewsWholeInput});
  registry.AddOp({.key = std::string(op::kStartExchange),
                  .inputs = {1, kVariadic},
                  .attributes = "replicas:int kind:string combine:string? "
                                "ranks:ints? dims:ints?",
                  .infer = InferStart,
                  .may_overwrite = OverwritesItsOwn,
                  .collective = true});
  registry.AddOp({.key = std::string(op::kFinishExchange),
                  .inputs = {2, kVariadic},
                  .attributes = "replicas:int",
                  .infer = InferFinish,
                  .may_overwrite = OverwritesItsOwn,
                  .collective = true});
  registry.AddOp({.key = std::string(op::kAgree),
                  .inputs = {0},
                  .attributes = "replicas:int",
                  .infer = InferAgree,
                  .can_fail = true,
                  .collective = true});
}

bool Communicates(const Node& node) {
  return node.is(op::kAllReduce) || node.is(op::kReduceScatter) ||
         node.is(op::kAllGather);
}

ExchangeNodes EmitExchange(Builder& b, absl::Span<const Node* const> members) {
  const Node& first = *members.front();
  const int64_t replicas = first.attrs().GetInt("replicas");
  if (first.attrs().GetInt("group_size", replicas) != replicas) {
    b.FailWith(Unsupported("among processes, a collective takes all replicas, ",
                           "and not groups of them"));
  }
  const Attributes group = {{"replicas", replicas}};
  Attributes attrs = group;
  attrs.Set("kind", std::string(first.op()));
  if (first.attrs().Has("combine")) {
    attrs.Set("combine", first.attrs().GetString("combine"));
  }
  Values inputs;
  Ints ranks;
  Ints dims;
  for (const Node* member : members) {
    const Shape& shape = member->output().shape();
    inputs.push_back(member->input());
    ranks.push_back(std::ssize(shape));
    dims.insert(dims.end(), shape.begin(), shape.end());
  }
  if (first.is(op::kAllGather)) attrs.Set("ranks", ranks).Set("dims", dims);
  const Values started = b.EmitAll(op::kStartExchange, inputs, attrs);
  Values results = b.EmitAll(op::kFinishExchange, started, group);
  if (first.is(op::kReduceScatter)) {
    for (Value& result : results) result = b.Emit(op::kShard, result, group);
  }
  return {started.Get(0).producer(), results};
}

}  // namespace benday
