// An op with a gradient and a cpu kernel of its own:
//
//   RmsNorm(x: [..,N], scale: [N]) = scale x / sqrt(mean(x^2) + epsilon)

#include <cmath>
#include <cstdint>

#include "core/plugin/plugin.h"
#include "ops/op_builder.h"
#include "ops/type_rules.h"

namespace example {
namespace {

using namespace benday;  // NOLINT(google-build-using-namespace)

constexpr char kRmsNorm[] = "com.example.RmsNorm";

double Epsilon(const Node& node) {
  return node.attrs().GetFloat("epsilon", 1e-6);
}

absl::StatusOr<Types> Infer(const Node& node) {
  const Value x = node.input(0);
  ABSL_RETURN_IF_ERROR(ExpectFloat(x));
  ABSL_RETURN_IF_ERROR(ExpectAxis(x, 0));
  ABSL_RETURN_IF_ERROR(
      ExpectType(node.input(1), {x.dtype(), {x.dim(-1)}}, "the scale"));
  return Types{x.type()};
}

Value RowMeans(OpBuilder b, Value x) { return b.ReduceMean(x, {x.rank() - 1}); }

Value Rms(OpBuilder b, const Node& node) {
  return b.Sqrt(b.Add(RowMeans(b, b.Square(node.input(0))), Epsilon(node)));
}

// For the backends and types that have no kernel, and to test those that do.
Values Formula(OpBuilder b, const Node& node) {
  return b.Mul(b.Div(node.input(0), Rms(b, node)), node.input(1));
}

Values Gradient(OpBuilder b, const Node& node, const Cotangents& cotangents) {
  const Value dy = cotangents.dy[0], rms = Rms(b, node);
  const Value unit = b.Div(node.input(0), rms);
  const Value d_unit = b.Mul(dy, node.input(1));
  const Value along = b.Mul(unit, RowMeans(b, b.Mul(d_unit, unit)));
  // The scale's gradient has the shape of x: autodiff sums over the rows.
  return {b.Div(b.Sub(d_unit, along), rms), b.Mul(dy, unit)};
}

// Runs once for each node, at compile time. What it returns runs in each step.
Kernel Prepare(const Node& node, const KernelContext& /*context*/) {
  const int64_t size = node.input().size(), width = node.input().dim(-1);
  const double epsilon = Epsilon(node);
  return {[=](const KernelArgs& args) {
    const float* scale = args.in<float>(1);
    for (int64_t row = 0; row < size; row += width) {
      const float* x = args.in<float>(0) + row;
      float* y = args.out<float>() + row;
      double squares = 0;
      for (int64_t i = 0; i < width; ++i) squares += double{x[i]} * x[i];
      const float inverse = 1 / std::sqrt((squares / width) + epsilon);
      for (int64_t i = 0; i < width; ++i) y[i] = x[i] * inverse * scale[i];
    }
    return absl::OkStatus();
  }};
}

bool IsF32(const Node& node) { return node.input().dtype() == DType::kF32; }

}  // namespace

BENDAY_PLUGIN(registry) {
  registry.AddOp({.key = kRmsNorm,
                  .inputs = {2},
                  .attributes = "epsilon:float?",
                  .infer = Infer,
                  .decompose = Formula,
                  .gradient = Gradient,
                  .may_overwrite = OverwritesFirstInput,
                  .roles = {{InputRole::kData, InputRole::kScale}},
                  .rowwise = true,
                  .normalizes = true});
  registry.AddKernel({.backend = "cpu",
                      .op = kRmsNorm,
                      .prepare = Prepare,
                      .supports = IsF32});
}

}  // namespace example
