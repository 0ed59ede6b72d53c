// What the built-in optimizers share.

#ifndef BENDAY_OPTIMIZERS_COMMON_H_
#define BENDAY_OPTIMIZERS_COMMON_H_

#include <string>
#include <utility>

#include "core/plugin/optimizer.h"
#include "ops/op_builder.h"
#include "ops/type_rules.h"
#include "optimizers/vocabulary.h"

namespace benday {

// For OptimizerDef::validate and ScheduleDef::validate.
inline absl::Status RefuseNegatives(const Hyperparameters& values) {
  for (const auto& [name, value] : values) {
    if (value < 0) return Invalid(name, " cannot be negative, but is ", value);
  }
  return absl::OkStatus();
}

// An op of the form that vocabulary.h gives, which a backend can run in one
// pass. `formula` gets the weight, g, the state and the coefficients, in at
// least f32, and its results are rounded once.
inline OpDef UpdateOp(op::Key key, int state_count, int coefficient_count,
                      Values (*formula)(OpBuilder, const Values&)) {
  const int scale = 2 + state_count;  // Its position.
  const auto infer = [=](const Node& node) -> absl::StatusOr<Types> {
    const TensorType& type = node.input().type();
    ABSL_RETURN_IF_ERROR(ExpectFloat(node.input()));
    for (int i = 1; i < node.input_count(); ++i) {
      TensorType expected = type;
      if (i >= scale || (i == 1 && node.input(i).rank() == 0))
        expected.shape = {};
      if (i >= scale && type.dtype != DType::kF64) expected.dtype = DType::kF32;
      ABSL_RETURN_IF_ERROR(ExpectType(node.input(i), expected, "an operand"));
    }
    return Types(1 + state_count, type);
  };
  const auto decompose = [=](OpBuilder b, const Node& node) {
    Values inputs = node.inputs();
    for (Value& input : inputs) input = b.Widen(input);
    inputs[1] = b.Mul(inputs[scale], inputs[1]);
    inputs.erase(inputs.begin() + scale);
    Values outputs = formula(b, inputs);
    for (Value& output : outputs) output = b.Cast(output, node.input().dtype());
    return outputs;
  };
  return {.key = std::string(key),
          .inputs = {scale + 1 + coefficient_count},
          .infer = infer,
          .decompose = decompose,
          .elementwise = true};
}

// Emits an UpdateOp(). The `coefficients` are f64 scalars.
inline Values EmitUpdate(OpBuilder b, op::Key key, const UpdateInputs& in,
                         const Values& coefficients) {
  const DType wide =
      in.weight.dtype() == DType::kF64 ? DType::kF64 : DType::kF32;
  Values inputs = {in.weight, in.raw_gradient};
  inputs.insert(inputs.end(), in.state.begin(), in.state.end());
  inputs.push_back(b.Cast(in.gradient_scale, wide));
  for (Value coefficient : coefficients)
    inputs.push_back(b.Cast(coefficient, wide));
  return b.EmitAll(key, std::move(inputs));
}

}  // namespace benday

#endif  // BENDAY_OPTIMIZERS_COMMON_H_
