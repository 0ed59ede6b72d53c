// What the built-in optimizers share.

#ifndef BENDAY_OPTIMIZERS_COMMON_H_
#define BENDAY_OPTIMIZERS_COMMON_H_

#include <string>
#include <utility>

#include "core/plugin/optimizer.h"
#include "ops/op_builder.h"
#include "ops/type_rules.h"

namespace benday {

// For OptimizerDef::validate and ScheduleDef::validate.
inline absl::Status RefuseNegatives(const Hyperparameters& values) {
  for (const auto& [name, value] : values) {
    if (value < 0) return Invalid(name, " cannot be negative, but is ", value);
  }
  return absl::OkStatus();
}

// An update is one elementwise node, so that a backend can run it in one pass:
//
//   key(weight, gradient, state..., coefficients...) -> weight, state...
//
// `formula` gets those inputs, widened to at least f32, and its results are
// rounded once.
inline OpDef UpdateOp(std::string key, int state_count, int coefficient_count,
                      Values (*formula)(OpBuilder, const Values&)) {
  const int tensor_count = 2 + state_count;
  const auto infer = [=](const Node& node) -> absl::StatusOr<Types> {
    const TensorType& type = node.input().type();
    ABSL_RETURN_IF_ERROR(ExpectFloat(node.input()));
    const TensorType scalar = {
        type.dtype == DType::kF64 ? DType::kF64 : DType::kF32, {}};
    for (int i = 1; i < node.input_count(); ++i) {
      ABSL_RETURN_IF_ERROR(ExpectType(
          node.input(i), i < tensor_count ? type : scalar, "an operand"));
    }
    return Types(1 + state_count, type);
  };
  const auto decompose = [=](OpBuilder b, const Node& node) {
    Values inputs = node.inputs();
    for (Value& input : inputs) input = b.Widen(input);
    Values outputs = formula(b, inputs);
    for (Value& output : outputs) output = b.Cast(output, node.input().dtype());
    return outputs;
  };
  return {.key = std::move(key),
          .inputs = {tensor_count + coefficient_count},
          .infer = infer,
          .decompose = decompose,
          .elementwise = true};
}

// Emits an UpdateOp(). The `coefficients` are f64 scalars.
inline Values EmitUpdate(OpBuilder b, std::string_view key,
                         const UpdateInputs& in, const Values& coefficients) {
  Values inputs = {in.weight, in.gradient};
  inputs.insert(inputs.end(), in.state.begin(), in.state.end());
  const bool wide = in.weight.dtype() == DType::kF64;
  for (Value coefficient : coefficients) {
    inputs.push_back(wide ? coefficient : b.Cast(coefficient, DType::kF32));
  }
  return b.EmitAll(key, std::move(inputs));
}

}  // namespace benday

#endif  // BENDAY_OPTIMIZERS_COMMON_H_
