// Normalisations, with the sums and the embeddings that precede them.

#include <cstdint>
#include <functional>
#include <string_view>

#include "ops/microsoft/families.h"

namespace benday::onnx_ops::microsoft {
namespace {

constexpr double kSmallEpsilon = 1e-12F;

Value InverseRootMeanSquare(OpBuilder b, Value x, int64_t axis,
                            double epsilon) {
  const Value power =
      b.ReduceMean(b.Square(b.Widen(x)), AxesFrom(axis, x.rank()));
  return b.Div(1, b.Sqrt(b.Add(power, epsilon)));
}

Values SimplifiedLayerNormalization(OpBuilder b, const Node& node) {
  return {b.Emit("onnx.RMSNormalization", node.inputs(), PassedOn(node)),
          InverseRootMeanSquare(b, node.input(), AxisOf(b, node, -1),
                                node.attrs().GetFloat("epsilon", 1e-5F))};
}

Attributes EpsilonOf(const Node& node) {
  return {{"epsilon", node.attrs().GetFloat("epsilon", kSmallEpsilon)}};
}

// The bias goes first, where the product that gave the input can take it.
Value SkipSum(OpBuilder b, const Node& node, Value bias) {
  const Value sum = b.Add(WithBias(b, node.input(0), bias), node.input(1));
  RequireShape(b, sum, node.input().shape(), "the sum with skip");
  return sum;
}

Values SkipLayerNormalization(OpBuilder b, const Node& node) {
  const Value sum = SkipSum(b, node, node.input(4));
  Values outputs =
      b.EmitAll("onnx.LayerNormalization", {sum, node.input(2), node.input(3)},
                EpsilonOf(node).Set(kOutputCountAttribute, 3));
  outputs.push_back(sum);
  return outputs;
}

// It has no mean to give.
Values SkipSimplifiedLayerNormalization(OpBuilder b, const Node& node) {
  const Value sum = SkipSum(b, node, node.input(3));
  const Attributes epsilon = EpsilonOf(node);
  return {b.Emit("onnx.RMSNormalization", {sum, node.input(2)}, epsilon),
          Value(),
          InverseRootMeanSquare(b, sum, sum.rank() - 1,
                                epsilon.GetFloat("epsilon")),
          sum};
}

// The inputs that the plain and the quantised op share.
enum Input : uint8_t {
  kWords,
  kSegments,
  kWordTable,
  kPositionTable,
  kSegmentTable,
  kGamma,
  kBeta,
  kMask
};

// `widen` makes floats of what has been read from an input.
Values Embed(OpBuilder b, const Node& node, Value positions,
             const std::function<Value(Value, Input)>& widen) {
  const Value words = node.input(kWords);
  if (!RequireRank(b, words, 2, 2, "input_ids") ||
      !RequireShape(b, node.input(kSegments), words.shape(), "segment_ids") ||
      !RequireShape(b, node.input(kMask), words.shape(), "the mask") ||
      !Require(b,
               node.input(kWordTable) && node.input(kPositionTable) &&
                   node.input(kGamma) && node.input(kBeta),
               "needs the tables of words and positions, gamma and beta")) {
    return {};
  }
  const auto look_up = [&](Input input, Value indices, std::string_view what) {
    const Value table = node.input(input);
    RequireRank(b, table, 2, 2, "each table");
    return widen(
        b.Gather(table, CheckRange(b, indices, 0, table.dim(0), what), 0),
        input);
  };
  Value sum =
      b.Add(look_up(kWordTable, words, "token"),
            look_up(kPositionTable,
                    positions ? positions : b.Iota(words.dim(1)), "position"));
  if (node.input(kSegments))
    sum = b.Add(sum, look_up(kSegmentTable, node.input(kSegments), "segment"));
  const Value mask = node.input(kMask) ? node.input(kMask) : b.ZerosLike(words);
  const Value lengths = b.ReduceSum(b.Cast(b.Equal(mask, 1), DType::kI32), {1});
  const Value y = b.Emit(
      "onnx.LayerNormalization",
      {sum, widen(node.input(kGamma), kGamma), widen(node.input(kBeta), kBeta)},
      EpsilonOf(node));
  return {y, DropAxes(b, lengths, {1}), sum};
}

// mask_index_type only says whether the second output is wanted.
Values EmbedLayerNormalization(OpBuilder b, const Node& node) {
  return Embed(b, node, node.input(kMask + 1),
               [](Value x, Input) { return x; });
}

// After the mask come the scales of the five weights, and then their zero
// points.
Values QEmbedLayerNormalization(OpBuilder b, const Node& node) {
  constexpr int kWeights = kBeta - kWordTable + 1;
  return Embed(b, node, {}, [&](Value codes, Input input) {
    const int scale = kMask + 1 + input - kWordTable;
    return b.Emit("onnx.DequantizeLinear",
                  {codes, node.input(scale), node.input(scale + kWeights)});
  });
}

}  // namespace

void AddNorms(Registry& registry) {
  using enum InputRole;
  registry.AddOp({.key = "onnx.SimplifiedLayerNormalization",
                  .inputs = {2},
                  .attributes = "axis:int? epsilon:float? stash_type:int?",
                  .decompose = SimplifiedLayerNormalization,
                  .roles = Roles{kData, kScale},
                  .normalizes = true});
  registry.AddOp({.key = Key("SkipLayerNormalization"),
                  .inputs = {3, 5},
                  .attributes = "epsilon:float?",
                  .decompose = SkipLayerNormalization,
                  .roles = Roles{kData, kData, kScale, kBias, kBias},
                  .normalizes = true});
  registry.AddOp({.key = Key("SkipSimplifiedLayerNormalization"),
                  .inputs = {3, 4},
                  .attributes = "epsilon:float?",
                  .decompose = SkipSimplifiedLayerNormalization,
                  .roles = Roles{kData, kData, kScale, kBias},
                  .normalizes = true});
  registry.AddOp({.key = Key("EmbedLayerNormalization"),
                  .inputs = {1, 9},
                  .attributes = "epsilon:float? mask_index_type:int?",
                  .decompose = EmbedLayerNormalization,
                  .roles = Roles{kSetting, kSetting, kTable, kTable, kTable,
                                 kScale, kBias}});
  constexpr int kQuantizedInputs = 18;
  Roles quantized = {kSetting, kSetting, kCodes, kCodes,
                     kCodes,   kCodes,   kCodes, kSetting};
  quantized.resize(kQuantizedInputs, kCodeScale);
  registry.AddOp({.key = Key("QEmbedLayerNormalization"),
                  .inputs = {1, kQuantizedInputs},
                  .attributes = "epsilon:float?",
                  .decompose = QEmbedLayerNormalization,
                  .roles = quantized});
}

}  // namespace benday::onnx_ops::microsoft
