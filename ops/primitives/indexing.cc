// Primitives that make, check and follow indices.

#include <cstdint>
#include <string>
#include <string_view>

#include "ops/op_builder.h"
#include "ops/primitives/families.h"
#include "ops/type_rules.h"

namespace benday {
namespace {

absl::Status ExpectIndices(Value indices) {
  return ExpectType(indices, {DType::kI64, indices.shape()}, "the indices");
}

absl::StatusOr<Types> InferGather(const Node& node) {
  const Value x = node.input(0);
  const Shape& picked = node.input(1).shape();
  const int64_t axis = node.attrs().GetInt("axis");
  ABSL_RETURN_IF_ERROR(ExpectAxis(x, axis));
  ABSL_RETURN_IF_ERROR(ExpectIndices(node.input(1)));
  Shape shape = x.shape();
  shape.insert(shape.erase(shape.begin() + axis), picked.begin(), picked.end());
  return Types{{x.dtype(), shape}};
}

Value GatherGradient(OpBuilder b, const Node& node, const Cotangents& c) {
  return b.Scatter(b.ZerosLike(node.input(0)), node.input(1), c.dy[0],
                   node.attrs().GetInt("axis"), "add");
}

absl::StatusOr<Types> InferScatter(const Node& node) {
  const std::string combine = node.attrs().GetString("combine");
  if (combine != "add" && combine != "assign" && combine != "mul" &&
      combine != "max" && combine != "min") {
    return Invalid("cannot combine by '", combine, "'");
  }
  ABSL_ASSIGN_OR_RETURN(const Types gathered, InferGather(node));
  ABSL_RETURN_IF_ERROR(ExpectType(node.input(2), gathered[0], "the updates"));
  return Types{{node.input(0).dtype(), node.input(0).shape()}};
}

// The gradients of y = scatter(x, indices, updates), for each way to combine.
class ScatterCalculus {
 public:
  ScatterCalculus(OpBuilder b, const Node& node, Value dy)
      : b_(b),
        x_(node.input(0)),
        indices_(node.input(1)),
        updates_(node.input(2)),
        y_(node.output()),
        dy_(dy),
        axis_(node.attrs().GetInt("axis")) {}

  Values Add() const { return {dy_, Value(), Gather(dy_)}; }

  // Of several updates to one place, only the last has any effect.
  Values Assign() const {
    Value dupdates = Gather(dy_);
    if (indices_.size() > 1) {
      Value serial = b_.Reshape(b_.Iota(indices_.size()), indices_.shape());
      Value last = b_.Scatter(b_.Full({DType::kI64, {x_.dim(axis_)}}, 0),
                              indices_, serial, 0, "assign");
      Shape shape = indices_.shape();
      shape.resize(updates_.rank() - axis_, 1);
      Value wins = b_.Equal(b_.Gather(last, indices_, 0), serial);
      dupdates = b_.Select(b_.Reshape(wins, shape), dupdates, 0);
    }
    return {Scatter(dy_, b_.ZerosLike(updates_), "assign"), Value(), dupdates};
  }

  // Each factor's gradient is the product of the others. Zeros are counted
  // apart, so that nothing is divided by one.
  Values Mul() const {
    Value x_zero = Indicator(b_.Equal(x_, 0));
    Value update_zero = Indicator(b_.Equal(updates_, 0));
    Value safe_x = b_.Add(x_, x_zero);
    Value safe_updates = b_.Add(updates_, update_zero);
    Value zeros = Scatter(x_zero, update_zero, "add");
    Value product = b_.Mul(dy_, Scatter(safe_x, safe_updates, "mul"));
    return {b_.Select(b_.Equal(zeros, x_zero), b_.Div(product, safe_x), 0),
            Value(),
            b_.Select(b_.Equal(Gather(zeros), update_zero),
                      b_.Div(Gather(product), safe_updates), 0)};
  }

  // Ties share the gradient equally.
  Values Extremum() const {
    Value x_wins = Indicator(b_.Equal(x_, y_));
    Value update_wins = Indicator(b_.Equal(updates_, Gather(y_)));
    Value share = b_.Div(dy_, Scatter(x_wins, update_wins, "add"));
    return {b_.Mul(share, x_wins), Value(), b_.Mul(Gather(share), update_wins)};
  }

 private:
  Value Indicator(Value condition) const {
    return b_.Cast(condition, x_.dtype());
  }
  Value Gather(Value x) const { return b_.Gather(x, indices_, axis_); }
  Value Scatter(Value x, Value updates, std::string_view combine) const {
    return b_.Scatter(x, indices_, updates, axis_, combine);
  }

  OpBuilder b_;
  Value x_, indices_, updates_, y_, dy_;
  int64_t axis_;
};

Values ScatterGradient(OpBuilder b, const Node& node, const Cotangents& c) {
  const ScatterCalculus calculus(b, node, c.dy[0]);
  const std::string combine = node.attrs().GetString("combine");
  if (combine == "add") return calculus.Add();
  if (combine == "assign") return calculus.Assign();
  return combine == "mul" ? calculus.Mul() : calculus.Extremum();
}

absl::StatusOr<Types> InferIota(const Node& node) {
  return Types{{DType::kI64, {node.attrs().GetInt("size")}}};
}

absl::StatusOr<Types> InferRandom(const Node& node) {
  ABSL_RETURN_IF_ERROR(ExpectType(node.input(), {DType::kI64, {}}, "the key"));
  const TensorType skipped = {.shape = {node.attrs().GetInt("offset")}};
  ABSL_RETURN_IF_ERROR(InContext("the offset", skipped.Validate()));
  return Types{{DType::kF32, node.attrs().GetInts("shape")}};
}

absl::StatusOr<Types> InferCheckRange(const Node& node) {
  ABSL_RETURN_IF_ERROR(ExpectIndices(node.input()));
  return Types{node.input().type()};
}

}  // namespace

void AddIndexingOps(Registry& registry) {
  registry.AddOp({.key = std::string(op::kGather),
                  .inputs = {2},
                  .attributes = "axis:int",
                  .infer = InferGather,
                  .gradient = GatherGradient,
                  .exact = true,
                  .takes_strings = true});
  registry.AddOp({.key = std::string(op::kScatter),
                  .inputs = {3},
                  .attributes = "axis:int combine:string",
                  .infer = InferScatter,
                  .gradient = ScatterGradient,
                  .may_overwrite = OverwritesFirstInput});
  registry.AddOp({.key = std::string(op::kIota),
                  .inputs = {0},
                  .attributes = "size:int",
                  .infer = InferIota});
  registry.AddOp({.key = std::string(op::kRandom),
                  .attributes = "stream:int shape:ints offset:int?",
                  .infer = InferRandom});
  registry.AddOp({.key = std::string(op::kCheckRange),
                  .attributes = "low:int high:int what:string ignore:int?",
                  .infer = InferCheckRange,
                  .view = ViewsWholeInput,
                  .can_fail = true});
}

}  // namespace benday
