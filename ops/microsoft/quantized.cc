// Ops on 8-bit codes. Each is ONNX's dequantisation, a float op and ONNX's
// quantisation, or one of its integer products, and so has their gradients.

#include <algorithm>
#include <string>
#include <utility>

#include "ops/microsoft/families.h"
#include "ops/regions.h"

namespace benday::onnx_ops::microsoft {
namespace {

// The codes at `input`, which their scale and zero point follow.
Value Widened(OpBuilder b, const Node& node, int input) {
  return b.Emit(
      "onnx.DequantizeLinear",
      {node.input(input), node.input(input + 1), node.input(input + 2)});
}

// By the scale at `input` and the zero point after it, as `like` is stored.
Value Quantized(OpBuilder b, const Node& node, Value x, int input, Value like) {
  const Value zero = node.input(input + 1);
  return b.Emit(
      "onnx.QuantizeLinear",
      {x, node.input(input), zero ? zero : b.Scalar(like.dtype(), 0)});
}

Value ChannelsFirst(OpBuilder b, const Node& node, Value x) {
  if (!node.attrs().GetBool("channels_last") || x.rank() < 2) return x;
  Ints perm = AxesFrom(0, x.rank() - 1);
  perm.insert(perm.begin() + 1, x.rank() - 1);
  return b.Emit("onnx.Transpose", x, {{"perm", perm}});
}

Value ChannelsAsGiven(OpBuilder b, const Node& node, Value x) {
  if (!node.attrs().GetBool("channels_last") || x.rank() < 2) return x;
  return b.Emit("onnx.Transpose", x,
                {{"perm", Join({{0}, AxesFrom(2, x.rank()), {1}})}});
}

Roles CodesRoles(int operands) {
  Roles roles;
  for (int i = 0; i < operands; ++i) {
    roles.insert(roles.end(), {InputRole::kCodes, InputRole::kCodeScale,
                               InputRole::kCodeScale});
  }
  roles.insert(roles.end(), 2, InputRole::kCodeScale);
  return roles;
}

// QLinearSoftmax's own attribute "opset" shares its name with the one that
// import adds, which gives way to it.
OpDef QLinear(const std::string& type, int operands,
              const std::string& attributes = "") {
  const auto rule = [=](OpBuilder b, const Node& node) {
    Values inputs;
    for (int i = 0; i < operands; ++i)
      inputs.push_back(ChannelsFirst(b, node, Widened(b, node, 3 * i)));
    Attributes attrs = PassedOn(node, {"channels_last"});
    if (type == "Softmax")
      attrs.Set(kOpsetAttribute, Opset(node))
          .Set("axis", attrs.GetInt("axis", -1));
    const Value y =
        ChannelsAsGiven(b, node, b.Emit("onnx." + type, inputs, attrs));
    return Quantized(b, node, y, 3 * operands, node.input());
  };
  return {.key = Key("QLinear" + type),
          .inputs = {2, (3 * operands) + 2},
          .attributes = attributes,
          .decompose = rule,
          .roles = CodesRoles(operands)};
}

Value QLinearWhere(OpBuilder b, const Node& node) {
  return Quantized(
      b, node,
      b.Select(node.input(0), Widened(b, node, 1), Widened(b, node, 4)), 7,
      node.input(1));
}

Value QLinearConcat(OpBuilder b, const Node& node) {
  Values parts;
  for (int input = 2; input < node.input_count(); input += 3)
    parts.push_back(Widened(b, node, input));
  return Quantized(b, node, b.Emit("onnx.Concat", parts, PassedOn(node)), 0,
                   node.input(2));
}

Value QLinearConv(OpBuilder b, const Node& node) {
  Values inputs = node.inputs();
  inputs[0] = ChannelsFirst(b, node, inputs[0]);
  return ChannelsAsGiven(
      b, node,
      b.Emit("onnx.QLinearConv", inputs, PassedOn(node, {"channels_last"})));
}

// The bias is in units of both scales. Without a scale of its own, the result
// is a float.
Value QGemm(OpBuilder b, const Node& node) {
  const Attributes& attrs = node.attrs();
  const Value weight = b.Emit("onnx.DequantizeLinear",
                              {node.input(3), node.input(4), node.input(5)},
                              {{"axis", attrs.GetBool("transB") ? 0 : 1}});
  Values inputs = {Widened(b, node, 0), weight};
  if (const Value bias = node.input(6)) {
    const Value unit =
        b.Mul(node.input(1), b.Reshape(node.input(4), {node.input(4).size()}));
    inputs.push_back(b.Mul(b.Mul(b.Cast(bias, DType::kF32), unit),
                           attrs.GetFloat("alpha", 1)));
  }
  const Value y = b.Emit("onnx.Gemm", inputs, PassedOn(node));
  return node.input(7) ? Quantized(b, node, y, 7, node.input()) : y;
}

Value MatMulIntegerToFloat(OpBuilder b, const Node& node) {
  const Value y = ScaledProduct(b, node.input(0), node.input(2), node.input(4),
                                node.input(1), node.input(3), node.input(5));
  return WithBias(b, b.Cast(y, node.input(2).dtype()), node.input(6));
}

Value DynamicQuantizeMatMul(OpBuilder b, const Node& node) {
  const Values x = b.EmitAll("onnx.DynamicQuantizeLinear", node.input());
  return WithBias(b,
                  ScaledProduct(b, x.Get(0), x.Get(1), x.Get(2), node.input(1),
                                node.input(2), node.input(3)),
                  node.input(4));
}

// Its weights are [directions, input, gates], with a scale and a zero point for
// each direction or for each of its columns. The states are not rounded.
Values DynamicQuantizeLSTM(OpBuilder b, const Node& node) {
  constexpr int kFirstScale = 8;
  Values inputs = Part(node.inputs(), 0, kFirstScale);
  for (const int weight : {1, 2}) {
    const Value codes = inputs[weight];
    const auto parameter = [&](int input) {
      const Value given = node.input(kFirstScale + (2 * (weight - 1)) + input);
      Require(b, given && given.dim(0) == codes.dim(0),
              "needs a scale and a zero point for each direction");
      return b.Reshape(b.Cast(given, DType::kF32),
                       {given.dim(0), 1, given.dim(1)});
    };
    RequireRank(b, codes, 3, 3, "each weight");
    inputs[weight] = b.Transpose(
        b.Mul(b.Sub(b.Cast(codes, DType::kF32), parameter(1)), parameter(0)),
        {0, 2, 1});
  }
  return b.EmitAll(
      "onnx.LSTM", inputs,
      PassedOn(node).Set(kOutputCountAttribute, OutputCount(node)));
}

}  // namespace

Value ScaledProduct(OpBuilder b, Value x, Value x_scale, Value x_zero, Value y,
                    Value y_scale, Value y_zero) {
  const Value sums =
      b.Emit("onnx.Cast", b.Emit("onnx.MatMulInteger", {x, y, x_zero, y_zero}),
             {{"to", OnnxCode(DType::kF32)}});
  const Value scaled = b.Mul(sums, b.Mul(b.Widen(x_scale), b.Widen(y_scale)));
  RequireShape(b, scaled, sums.shape(), "the scaled product");
  return scaled;
}

void AddQuantizedOps(Registry& registry) {
  using enum InputRole;
  constexpr char kWindow[] =
      "auto_pad:string? channels_last:int? kernel_shape:ints? pads:ints? "
      "strides:ints? ";
  registry.AddOp(QLinear("Add", 2));
  registry.AddOp(QLinear("Mul", 2));
  registry.AddOp(QLinear("Sigmoid", 1));
  registry.AddOp(QLinear("LeakyRelu", 1, "alpha:float?"));
  registry.AddOp(QLinear("Softmax", 1, "axis:int?"));
  registry.AddOp(QLinear("GlobalAveragePool", 1, "channels_last:int?"));
  registry.AddOp(
      QLinear("AveragePool", 1,
              absl::StrCat(kWindow, "ceil_mode:int? count_include_pad:int?")));

  Roles where = CodesRoles(2);
  where.insert(where.begin(), kSetting);
  registry.AddOp({.key = Key("QLinearWhere"),
                  .inputs = {9},
                  .decompose = QLinearWhere,
                  .roles = where});
  constexpr int kMostParts = 256;
  Roles concat = CodesRoles(kMostParts);
  std::ranges::rotate(concat, concat.end() - 2);
  registry.AddOp({.key = Key("QLinearConcat"),
                  .inputs = {5, static_cast<int>(concat.size())},
                  .attributes = "axis:int",
                  .decompose = QLinearConcat,
                  .roles = concat});
  Roles product = CodesRoles(2);
  product.push_back(kCodes);
  registry.AddOp(
      {.key = Key("QLinearConv"),
       .inputs = {8, 9},
       .attributes = absl::StrCat(kWindow, "dilations:ints? group:int?"),
       .decompose = QLinearConv,
       .roles = product,
       .effort = Effort::kProduct});
  std::swap(product[6], product[8]);
  registry.AddOp({.key = Key("QGemm"),
                  .inputs = {6, 9},
                  .attributes = "alpha:float? transA:int? transB:int?",
                  .decompose = QGemm,
                  .roles = product,
                  .effort = Effort::kProduct});

  for (const std::string type : {"QuantizeLinear", "DequantizeLinear"}) {
    registry.AddOp({.key = Key(type),
                    .inputs = {2, 3},
                    .attributes = "axis:int?",
                    .decompose =
                        [type](Builder& b, const Node& node) {
                          return b.Emit("onnx." + type, node.inputs(),
                                        PassedOn(node));
                        },
                    .roles = Roles{type == "QuantizeLinear" ? kData : kCodes,
                                   kCodeScale, kCodeScale}});
  }
  registry.AddOp({.key = Key("MatMulIntegerToFloat"),
                  .inputs = {4, 7},
                  .decompose = MatMulIntegerToFloat,
                  .roles = Roles{kCodes, kCodes, kCodeScale, kCodeScale,
                                 kCodeScale, kCodeScale, kBias},
                  .effort = Effort::kProduct});
  registry.AddOp({.key = Key("DynamicQuantizeMatMul"),
                  .inputs = {3, 5},
                  .decompose = DynamicQuantizeMatMul,
                  .roles = Roles{kData, kCodes, kCodeScale, kCodeScale, kBias},
                  .effort = Effort::kProduct});
  registry.AddOp(
      {.key = Key("DynamicQuantizeLSTM"),
       .inputs = {3, 12},
       .attributes = "activation_alpha:floats? activation_beta:floats? "
                     "activations:strings? clip:float? "
                     "direction:string? hidden_size:int? input_forget:int?",
       .decompose = DynamicQuantizeLSTM,
       .roles = Roles{kData, kCodes, kCodes, kBias, kSetting, kData, kData,
                      kScale, kCodeScale, kCodeScale, kCodeScale, kCodeScale}});
}

}  // namespace benday::onnx_ops::microsoft
