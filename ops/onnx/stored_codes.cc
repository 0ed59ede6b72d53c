#include "ops/onnx/stored_codes.h"

#include <algorithm>
#include <cstdint>

#include "ops/quantized/vocabulary.h"

namespace benday::onnx_ops {
namespace {

// Smaller ones are as well folded into constants.
constexpr int64_t kFewestCodes = 1024;

bool IsStored(Value x) {
  while (const Node* node = x.producer()) {
    if (!node->is(op::kReshape) && !node->is(op::kCast) &&
        !node->is(op::kUnpackBits))
      return false;
    x = node->input();
  }
  return x.constant() != nullptr || x.is(VariableKind::kFrozen);
}

// Where elements lie as their file has them, or null.
Value BytesOf(Value x) {
  if (x.dtype() == DType::kU8 || x.dtype() == DType::kI8) return x;
  const Node* node = x.producer();
  const bool is_packed = node != nullptr && node->is(op::kUnpackBits) &&
                         IsNarrowInteger(x.dtype());
  return is_packed ? node->input() : Value();
}

}  // namespace

Value WidenStored(OpBuilder b, Value codes, Value scale, Value zero,
                  int64_t axis, int64_t block) {
  const Value bytes = BytesOf(codes);
  if (!bytes || codes.rank() < 2 || codes.size() < kFewestCodes ||
      !IsStored(codes) || !IsStored(scale) || !IsFloat(scale.dtype()) ||
      scale.dtype() == DType::kF64 ||
      (zero && (!IsStored(zero) || zero.dtype() != codes.dtype()))) {
    return {};
  }
  if (axis < 0) axis += codes.rank();
  const bool is_last = axis == codes.rank() - 1;
  const int64_t rows = is_last ? codes.size() / codes.dim(-1) : codes.dim(0);
  const int64_t columns = codes.size() / rows;
  Ints blocks = {rows, columns};
  if (scale.size() > 1 || zero.size() > 1) {
    if ((axis != 0 && !is_last) || block < 0) return {};
    const Shape each = block > 0 ? WithDim(codes.shape(), axis,
                                           CeilDiv(codes.dim(axis), block))
                                 : Shape{codes.dim(axis)};
    for (const Value parameter : {scale, zero}) {
      if (parameter.size() != 1 && parameter.shape() != each) return {};
    }
    if (block > 0) blocks = {1, 1};
    blocks[is_last ? 1 : 0] = std::max<int64_t>(block, 1);
  }
  const DType dtype = codes.dtype();
  Attributes attrs = {{"shape", Ints{rows, columns}},
                      {"blocks", blocks},
                      {"bits", BitWidth(dtype)}};
  if (dtype == DType::kI8 || dtype == DType::kI4 || dtype == DType::kI2)
    attrs.Set("signed", 1);
  if (!zero) {
    zero = b.Scalar(DType::kF32, 0);
  } else if (BitWidth(dtype) < 8 && zero.size() > 1 && BytesOf(zero)) {
    zero = BytesOf(zero);
    attrs.Set("zero_step", CeilDiv(columns, blocks[1]));
  }
  return b.Reshape(b.Emit(op::kDequantize, {bytes, scale, zero}, attrs),
                   codes.shape());
}

}  // namespace benday::onnx_ops
