// Ops whose weights have a few bits each, and a scale for each block.

#include <cstdint>
#include <string_view>
#include <vector>

#include "ops/microsoft/families.h"
#include "ops/quantized/vocabulary.h"

namespace benday::onnx_ops::microsoft {
namespace {

// What the 16 codes of MatMulBnb4 stand for, by quant_type: 4-bit floats over
// their largest, and quantiles of the normal distribution.
std::vector<double> CodeBook(bool is_normal) {
  if (is_normal) {
    return {-1,
            -0.6961928009986877,
            -0.5250730514526367,
            -0.39491748809814453,
            -0.28444138169288635,
            -0.18477343022823334,
            -0.09105003625154495,
            0,
            0.07958029955625534,
            0.16093020141124725,
            0.24611230194568634,
            0.33791524171829224,
            0.44070982933044434,
            0.5626170039176941,
            0.7229568362236023,
            1};
  }
  std::vector<double> book;
  for (const double sign : {1, -1}) {
    for (const double size : {0.0, 0.0625, 8.0, 12.0, 4.0, 6.0, 2.0, 3.0})
      book.push_back(sign * size / 12);
  }
  return book;
}

int64_t SizeOf(OpBuilder b, const Node& node, std::string_view name,
               int64_t fallback = 0) {
  const int64_t size = node.attrs().GetInt(name, fallback);
  return RequireExtent(b, size, 1, name) ? size : 1;
}

int64_t BitsOf(OpBuilder b, const Node& node) {
  const int64_t bits = node.attrs().GetInt("bits", 4);
  return Require(b, bits == 2 || bits == 4 || bits == 8,
                 "bits must be 2, 4 or 8, not ", bits)
             ? bits
             : 8;
}

// For unsigned codes, whose zero is by default the middle one. Zero points of
// bytes are packed as the codes are, each row to whole bytes.
Value Widened(OpBuilder b, Value codes, Value scales, Value zeros,
              Attributes attrs) {
  const int64_t bits = attrs.GetInt("bits");
  const int64_t across =
      CeilDiv(attrs.GetInts("shape")[1], attrs.GetInts("blocks")[1]);
  if (!zeros) zeros = b.Scalar(DType::kF32, 1 << (bits - 1));
  if (zeros.dtype() == DType::kU8)
    attrs.Set("zero_step", RoundUp(across, 8 / bits));
  return b.Emit(op::kDequantize, {codes, scales, zeros}, attrs);
}

// By a weight of f32, without narrowing it.
Value Product(OpBuilder b, Value x, Value weight, bool transposed) {
  if (!RequireFloat(b, x, "A") || !RequireRank(b, x, 1, kMaxRank, "A"))
    return {};
  const Value rows = b.Cast(x.rank() == 1 ? Along(b, x, 1, 2) : x, DType::kF32);
  const Value y = b.MatMul(rows, weight, false, transposed);
  return b.Cast(b.Reshape(y, WithDim(x.shape(), x.rank() - 1, y.dim(-1))),
                x.dtype());
}

// For blocks whose columns lie anywhere.
Value WidenedByGroups(OpBuilder b, const Node& node, const Attributes& attrs) {
  const int64_t rows = attrs.GetInts("shape")[0];
  const int64_t columns = attrs.GetInts("shape")[1];
  const int64_t blocks = CeilDiv(columns, attrs.GetInts("blocks")[1]);
  const int64_t bits = attrs.GetInt("bits");
  const Value one = b.Scalar(DType::kF32, 1);
  const Value none = b.Scalar(DType::kF32, 0);
  Value zeros = node.input(3)
                    ? node.input(3)
                    : b.Full({DType::kF32, {rows, blocks}}, 1 << (bits - 1));
  if (zeros.dtype() == DType::kU8) {
    zeros = Widened(b, zeros, one, none,
                    Attributes(attrs)
                        .Set("shape", Ints{rows, blocks})
                        .Set("row_step", RoundUp(blocks, 8 / bits)));
  }
  const Value groups = CheckRange(b, b.SliceAxis(node.input(4), 0, 0, columns),
                                  0, blocks, "g_idx");
  const auto spread = [&](Value x) {
    return b.Gather(b.Reshape(b.Cast(x, DType::kF32), {rows, blocks}), groups,
                    1);
  };
  return b.Mul(
      b.Sub(Widened(b, node.input(1), one, none, attrs), spread(zeros)),
      spread(node.input(2)));
}

// accuracy_level permits a less exact product, and does not ask for one.
Value MatMulNBits(OpBuilder b, const Node& node) {
  const int64_t depth = SizeOf(b, node, "K");
  const int64_t block = SizeOf(b, node, "block_size");
  const Attributes attrs = {{"shape", Ints{SizeOf(b, node, "N"), depth}},
                            {"blocks", Ints{1, block}},
                            {"bits", BitsOf(b, node)},
                            {"row_step", RoundUp(depth, block)}};
  const Value weight = node.input(4) ? WidenedByGroups(b, node, attrs)
                                     : Widened(b, node.input(1), node.input(2),
                                               node.input(3), attrs);
  return WithBias(b, Product(b, node.input(), weight, /*transposed=*/true),
                  node.input(5));
}

// training_mode only asks ONNX Runtime for a gradient.
Value MatMulBnb4(OpBuilder b, const Node& node) {
  const int64_t kind = node.attrs().GetInt("quant_type");
  Require(b, kind == 0 || kind == 1, "quant_type must be 0 or 1, not ", kind);
  const Shape shape = {SizeOf(b, node, "N"), SizeOf(b, node, "K")};
  const int64_t block = SizeOf(b, node, "block_size");
  const bool crosses_rows = shape[1] % block != 0;
  const Value weight = b.Emit(
      op::kDequantize, {node.input(1), node.input(2), b.Scalar(DType::kF32, 0)},
      {{"shape", crosses_rows ? Ints{1, shape[0] * shape[1]} : shape},
       {"blocks", Ints{1, block}},
       {"bits", 4},
       {"high_first", 1},
       {"table", CodeBook(kind == 1)}});
  return Product(b, node.input(), b.Reshape(weight, shape),
                 node.attrs().GetBool("transB", true));
}

Value GatherBlockQuantized(OpBuilder b, const Node& node) {
  const Value data = node.input(0);
  const Value scales = node.input(2);
  const Value zeros = node.input(3);
  const int64_t block = SizeOf(b, node, "block_size", 128);
  const int64_t axis =
      Axis(b, node.attrs().GetInt("quantize_axis", 1), data.rank());
  Value table;
  if (data.dtype() == DType::kU8) {
    const int64_t bits = BitsOf(b, node);
    const int64_t columns = data.dim(-1) * 8 / bits;
    Require(b, axis == data.rank() - 1,
            "bytes must be quantised along their last axis");
    if (zeros && CeilDiv(columns, block) % (8 / bits) != 0) {
      return b.builder().FailWith(Unsupported(
          "zero points that do not fill whole bytes are not supported, as "
          "ONNX Runtime takes their padding for data"));
    }
    table =
        Widened(b, data, scales, zeros,
                {{"shape", Ints{ElementCount(Dims(data, 0, axis)), columns}},
                 {"blocks", Ints{1, block}},
                 {"bits", bits}});
    table = b.Reshape(table, WithDim(data.shape(), axis, columns));
  } else {
    table = b.Emit("onnx.DequantizeLinear", {data, scales, zeros},
                   {{"axis", axis},
                    {"block_size", block},
                    {"output_dtype", OnnxCode(DType::kF32)}});
  }
  return b.Cast(b.Emit("onnx.Gather", {table, node.input(1)},
                       {{"axis", node.attrs().GetInt("gather_axis")}}),
                scales.dtype());
}

}  // namespace

void AddPackedWeights(Registry& registry) {
  using enum InputRole;
  registry.AddOp(
      {.key = Key("MatMulNBits"),
       .inputs = {3, 6},
       .attributes = "K:int N:int accuracy_level:int? bits:int? block_size:int",
       .decompose = MatMulNBits,
       .roles = Roles{kData, kCodes, kCodeScale, kCodeScale, kSetting, kBias},
       .effort = Effort::kProduct});
  registry.AddOp({.key = Key("MatMulBnb4"),
                  .inputs = {3},
                  .attributes = "K:int N:int block_size:int quant_type:int "
                                "training_mode:int? transB:int?",
                  .decompose = MatMulBnb4,
                  .roles = Roles{kData, kCodes, kCodeScale},
                  .effort = Effort::kProduct});
  registry.AddOp(
      {.key = Key("GatherBlockQuantized"),
       .inputs = {3, 4},
       .attributes =
           "bits:int? block_size:int? gather_axis:int? quantize_axis:int?",
       .decompose = GatherBlockQuantized,
       .roles = Roles{kCodes, kSetting, kCodeScale, kCodeScale}});
}

}  // namespace benday::onnx_ops::microsoft
