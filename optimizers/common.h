// What the built-in optimizers share.

#ifndef BENDAY_OPTIMIZERS_COMMON_H_
#define BENDAY_OPTIMIZERS_COMMON_H_

#include <algorithm>
#include <initializer_list>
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

// Names that `values` lacks are skipped.
inline absl::Status ExpectFlags(const Hyperparameters& values,
                                std::initializer_list<const char*> names) {
  for (const char* name : names) {
    const auto found = values.find(name);
    if (found != values.end() && found->second != 0 && found->second != 1) {
      return Invalid(name, " must be 0 or 1");
    }
  }
  return absl::OkStatus();
}

// The operands of an update op, all in the type of its scalars.
struct UpdateTerms {
  Value w;
  Value g;  // Already scaled.
  Values state;
  Values coefficients;
};

// An op of the form that vocabulary.h gives.
struct UpdateForm {
  op::Key key;
  Arity state;
  int coefficients;
  Values (*formula)(OpBuilder, const UpdateTerms&);

  // Whether the first result is not a new weight, and so is not rounded.
  bool gives_direction = false;

  int ScalePosition(const Node& node) const {
    return node.input_count() - coefficients - 1;
  }
};

inline absl::StatusOr<Types> InferUpdate(const UpdateForm& form,
                                         const Node& node) {
  const int scale = form.ScalePosition(node);
  const DType wide =
      node.input(scale).dtype() == DType::kF64 ? DType::kF64 : DType::kF32;
  Types types;
  for (int i = 0; i < node.input_count(); ++i) {
    const Value input = node.input(i);
    ABSL_RETURN_IF_ERROR(ExpectFloat(input));
    TensorType expected = {input.dtype(), node.input().shape()};
    if (i == 1 && input.rank() == 0) expected.shape = {};
    if (i >= scale) expected = {wide, {}};
    ABSL_RETURN_IF_ERROR(ExpectType(input, expected, "an operand"));
    if (i != 1 && i < scale) types.push_back(expected);
  }
  if (form.gives_direction) types[0].dtype = wide;
  return types;
}

inline Values DecomposeUpdate(const UpdateForm& form, OpBuilder b,
                              const Node& node) {
  const int scale = form.ScalePosition(node);
  Values wide = node.inputs();
  for (Value& input : wide) input = b.Cast(input, node.input(scale).dtype());
  UpdateTerms terms = {.w = wide[0], .g = b.Mul(wide[scale], wide[1])};
  terms.state.assign(wide.begin() + 2, wide.begin() + scale);
  terms.coefficients.assign(wide.begin() + scale + 1, wide.end());
  Values outputs = form.formula(b, terms);
  for (int i = 0; i < node.output_count(); ++i) {
    outputs[i] = b.Cast(outputs[i], node.output(i).dtype());
  }
  return outputs;
}

inline OpDef UpdateOp(const UpdateForm& form) {
  const int others = 3 + form.coefficients;
  return {.key = std::string(form.key),
          .inputs = {form.state.min + others, form.state.max + others},
          .infer = [=](const Node& node) { return InferUpdate(form, node); },
          .decompose =
              [=](OpBuilder b, const Node& node) {
                return DecomposeUpdate(form, b, node);
              },
          .elementwise = true};
}

// Emits an UpdateOp() on the weight, raw gradient, state and gradient scale of
// `in`. The `coefficients` are f64 scalars.
inline Values EmitUpdate(OpBuilder b, op::Key key, const UpdateInputs& in,
                         const Values& coefficients) {
  Values inputs = {in.weight, in.raw_gradient};
  inputs.insert(inputs.end(), in.state.begin(), in.state.end());
  const DType wide = std::ranges::count(inputs, DType::kF64, &Value::dtype) > 0
                         ? DType::kF64
                         : DType::kF32;
  inputs.push_back(b.Cast(in.gradient_scale, wide));
  for (Value coefficient : coefficients) {
    inputs.push_back(b.Cast(coefficient, wide));
  }
  return b.EmitAll(key, std::move(inputs));
}

// factor * x in the type of `in.gradient`, where the factor is an f64 scalar.
inline Value Scaled(OpBuilder b, const UpdateInputs& in, Value factor,
                    Value x) {
  const DType wide = in.gradient.dtype();
  return b.Mul(b.Cast(factor, wide), b.Cast(x, wide));
}

// An f64 scalar times the factor of clipping, if there is one.
inline Value Clipped(OpBuilder b, const UpdateInputs& in, Value scalar) {
  return in.clip ? b.Mul(scalar, in.clip) : scalar;
}

// Gives an optimizer without a rule for `clipped` the hyperparameter
// `clip_value`. Unless it is 0, the update sees no element of the gradient that
// is further from 0 than that.
inline OptimizerDef WithValueClipping(OptimizerDef def) {
  def.defaults.emplace("clip_value", 0);
  def.update = [update = std::move(def.update)](Builder& builder,
                                                UpdateInputs in) {
    if (in.values.at("clip_value") != 0) {
      const OpBuilder b(builder);
      const Value bound =
          b.Cast(in.hyperparameter("clip_value"), in.gradient.dtype());
      in.gradient = b.Max(b.Min(in.gradient, bound), b.Neg(bound));
      in.raw_gradient = in.gradient;
      in.gradient_scale = b.Scalar(DType::kF64, 1);
    }
    return update(builder, in);
  };
  return def;
}

// The weight decay as two f64 scalars, of which one is zero.
struct Decay {
  Value of_gradient;  // Times the weight, it is added to the gradient.
  Value of_weight;    // It bypasses the optimizer's state.
};

inline Decay DecayOf(OpBuilder b, const UpdateInputs& in) {
  const Value decay = in.hyperparameter("weight_decay");
  const Value decoupled = in.hyperparameter("decoupled");
  return {b.Mul(decay, b.Sub(1, decoupled)), b.Mul(decay, decoupled)};
}

// `keep_velocity` is for a momentum that starts at 0 and may change.
inline bool HasVelocity(const Hyperparameters& values) {
  return values.at("momentum") != 0 || values.at("keep_velocity") != 0;
}

}  // namespace benday

#endif  // BENDAY_OPTIMIZERS_COMMON_H_
