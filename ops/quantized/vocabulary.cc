#include "ops/quantized/vocabulary.h"

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <string_view>

#include "ops/type_rules.h"

namespace benday {
namespace {

absl::Status ExpectCodes(Value bytes, int64_t rows, int64_t step,
                         int64_t columns, int bits, std::string_view what) {
  const TensorType padded = {DType::kU8, {rows, step}};
  ABSL_RETURN_IF_ERROR(padded.Validate());
  const int64_t needed = CeilDiv(padded.size(), 8 / bits);
  if (step >= columns && IsInteger(bytes.dtype()) &&
      ByteWidth(bytes.dtype()) == 1 && bytes.size() == needed) {
    return absl::OkStatus();
  }
  return Invalid(what, " must be ", needed, " bytes, not ",
                 bytes.type().ToString());
}

absl::Status ExpectForBlocks(Value numbers, const CodedMatrix& matrix,
                             std::string_view what) {
  const int64_t blocks = matrix.blocks_down() * matrix.blocks_across();
  if (numbers.size() == 1 || numbers.size() == blocks) return absl::OkStatus();
  return Invalid("there must be ", blocks, " ", what, ", not ", numbers.size());
}

}  // namespace

absl::StatusOr<Types> InferDequantize(const Attributes& attrs,
                                      const Values& inputs) {
  const TensorType type = {DType::kF32, attrs.GetInts("shape")};
  ABSL_RETURN_IF_ERROR(type.Validate());
  const Ints blocks = attrs.GetInts("blocks");
  if (type.rank() != 2 || blocks.size() != 2 || std::ranges::min(blocks) < 1) {
    return Invalid("it takes a matrix, in blocks that are not empty");
  }
  const int64_t bits = attrs.GetInt("bits");
  if (bits != 2 && bits != 4 && bits != 8) {
    return Invalid("a code has 2, 4 or 8 bits, not ", bits);
  }
  const CodedMatrix matrix(attrs, inputs);
  if (!matrix.table.empty() && std::ssize(matrix.table) != 1 << bits) {
    return Invalid("its table needs an entry for each code");
  }
  ABSL_RETURN_IF_ERROR(ExpectCodes(inputs[0], matrix.rows, matrix.row_step,
                                   matrix.columns, matrix.bits, "the codes"));
  ABSL_RETURN_IF_ERROR(ExpectFloat(inputs[1]));
  ABSL_RETURN_IF_ERROR(ExpectForBlocks(inputs[1], matrix, "scales"));
  ABSL_RETURN_IF_ERROR(
      matrix.zero_step != 0
          ? ExpectCodes(inputs[2], matrix.blocks_down(), matrix.zero_step,
                        matrix.blocks_across(), matrix.bits, "the zero points")
          : ExpectForBlocks(inputs[2], matrix, "zero points"));
  return Types{type};
}

}  // namespace benday
