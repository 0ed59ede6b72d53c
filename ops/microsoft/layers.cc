// Activations, and products that are fused with them.

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "ops/microsoft/families.h"
#include "ops/regions.h"

namespace benday::onnx_ops::microsoft {
namespace {

Value Gelu(OpBuilder b, const Node& node) {
  return b.Emit(op::kGelu, WithBias(b, node.input(), node.input(1)));
}

Value FastGelu(OpBuilder b, const Node& node) {
  return b.Emit(op::kGelu, WithBias(b, node.input(), node.input(1)),
                {{"tanh", 1}});
}

Value QuickGelu(OpBuilder b, const Node& node) {
  const Value x = b.Widen(node.input());
  const Value gate =
      b.Sigmoid(b.Mul(x, node.attrs().GetFloat("alpha", 1.702F)));
  return b.Cast(b.Mul(x, gate), node.input().dtype());
}

// `parameters` are the activation's alpha, beta and gamma, or Clip's bounds.
Value Activated(OpBuilder b, const Node& node, Value x,
                const Attributes& parameters) {
  const std::string name = Choice(
      b, node, "activation",
      {"", "Clip", "Elu", "HardSigmoid", "HardSwish", "LeakyRelu", "Relu",
       "Selu", "Sigmoid", "Softplus", "Softsign", "Tanh", "ThresholdedRelu"});
  if (name.empty()) return x;
  if (name != "Clip") return b.Emit("onnx." + name, x, parameters);
  return Clamp(b, x, parameters.GetFloat("alpha", -kInfinity),
               parameters.GetFloat("beta", kInfinity));
}

Value FusedGemm(OpBuilder b, const Node& node) {
  Attributes parameters;
  for (const char* name : {"alpha", "beta", "gamma"}) {
    if (const Attribute* given =
            node.attrs().Find(absl::StrCat("activation_", name)))
      parameters.Set(name, *given);
  }
  const Attributes attrs =
      PassedOn(node, {"activation", "activation_alpha", "activation_beta",
                      "activation_gamma"});
  return Activated(b, node, b.Emit("onnx.Gemm", node.inputs(), attrs),
                   parameters);
}

Value FusedConv(OpBuilder b, const Node& node) {
  const std::vector<double> given = node.attrs().GetFloats("activation_params");
  Require(b, given.size() <= 2, "activation_params has at most two elements");
  Attributes parameters;
  for (size_t i = 0; i < given.size(); ++i)
    parameters.Set(i == 0 ? "alpha" : "beta", given[i]);
  Value y = b.Emit("onnx.Conv", Part(node.inputs(), 0, 3),
                   PassedOn(node, {"activation", "activation_params"}));
  if (node.input(3) && RequireShape(b, node.input(3), y.shape(), "Z"))
    y = b.Add(y, node.input(3));
  return Activated(b, node, y, parameters);
}

Value FusedMatMul(OpBuilder b, const Node& node) {
  const auto operand = [&](int input, std::string_view name) {
    Value x = node.input(input);
    if (x.rank() < 2) return x;
    if (node.attrs().GetBool(absl::StrCat("transBatch", name)))
      x = b.MoveAxis(x, 0, x.rank() - 2);
    if (node.attrs().GetBool(absl::StrCat("trans", name)))
      x = b.MoveAxis(x, x.rank() - 2, x.rank() - 1);
    return x;
  };
  return b.Mul(b.Emit("onnx.MatMul", {operand(0, "A"), operand(1, "B")}),
               node.attrs().GetFloat("alpha", 1));
}

}  // namespace

void AddLayers(Registry& registry) {
  using enum InputRole;
  registry.AddOp({.key = Key("Gelu"), .decompose = Gelu});
  registry.AddOp({.key = Key("BiasGelu"),
                  .inputs = {2},
                  .decompose = Gelu,
                  .roles = Roles{kData, kBias}});
  registry.AddOp({.key = Key("FastGelu"),
                  .inputs = {1, 2},
                  .decompose = FastGelu,
                  .roles = Roles{kData, kBias}});
  registry.AddOp({.key = Key("QuickGelu"),
                  .attributes = "alpha:float?",
                  .decompose = QuickGelu});
  registry.AddOp({.key = Key("FusedGemm"),
                  .inputs = {2, 3},
                  .attributes =
                      "activation:string? activation_alpha:float? "
                      "activation_beta:float? activation_gamma:float? "
                      "alpha:float? beta:float? transA:int? transB:int?",
                  .decompose = FusedGemm,
                  .roles = Roles{kMatrix, kMatrix, kBias},
                  .effort = Effort::kProduct});
  registry.AddOp({.key = Key("FusedConv"),
                  .inputs = {2, 4},
                  .attributes =
                      "activation:string? activation_params:floats? "
                      "auto_pad:string? dilations:ints? "
                      "group:int? kernel_shape:ints? pads:ints? strides:ints?",
                  .decompose = FusedConv,
                  .roles = Roles{kData, kFilter, kBias, kData},
                  .effort = Effort::kProduct});
  for (const char* type : {"FusedMatMul", "TransposeMatMul"}) {
    registry.AddOp({.key = Key(type),
                    .inputs = {2},
                    .attributes = "alpha:float? transA:int? transB:int? "
                                  "transBatchA:int? transBatchB:int?",
                    .decompose = FusedMatMul,
                    .roles = Roles{kMatrix, kMatrix},
                    .effort = Effort::kProduct});
  }
}

}  // namespace benday::onnx_ops::microsoft
