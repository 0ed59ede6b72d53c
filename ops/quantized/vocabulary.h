// The key and meaning of the primitive that widens a quantised weight.

#ifndef BENDAY_OPS_QUANTIZED_VOCABULARY_H_
#define BENDAY_OPS_QUANTIZED_VOCABULARY_H_

#include <cstdint>
#include <vector>

#include "core/base/rounding.h"
#include "core/ir/graph.h"
#include "core/ir/op.h"
#include "ops/vocabulary.h"

namespace benday {
namespace op {

// dequantize(codes, scales, zeros) shape=[R,C] blocks=[r,c] bits=8 -> f32[R,C]
//     signed=0 row_step=C high_first=0 zero_step=0 table=[..]
// (code - zero) * scale. It has no gradient.
//
// The codes are bytes of any shape, with 2, 4 or 8 bits for each, the lowest
// first unless `high_first`. Rows start `row_step` codes apart. With a table, a
// code stands for its entry there.
//
// There is a scale for each block of r by c elements, in row-major order, or
// one for all, and likewise a zero. With `zero_step`, the zeros are stored as
// the codes are, and their rows start that many apart.
inline constexpr Key kDequantize = "dequantize";

inline constexpr char kDequantizeAttributes[] =
    "shape:ints blocks:ints bits:int signed:int? row_step:int? high_first:int? "
    "zero_step:int? table:floats?";

}  // namespace op

absl::StatusOr<Types> InferDequantize(const Attributes& attrs,
                                      const Values& inputs);

// What such a node says, once it has been checked.
struct CodedMatrix {
  CodedMatrix(const Attributes& attrs, const Values& inputs)
      : rows(attrs.GetInts("shape")[0]),
        columns(attrs.GetInts("shape")[1]),
        block_rows(attrs.GetInts("blocks")[0]),
        block_columns(attrs.GetInts("blocks")[1]),
        row_step(attrs.GetInt("row_step", columns)),
        zero_step(attrs.GetInt("zero_step")),
        bits(static_cast<int>(attrs.GetInt("bits"))),
        is_signed(attrs.GetBool("signed")),
        high_first(attrs.GetBool("high_first")),
        has_one_scale(inputs[1].size() == 1),
        has_one_zero(inputs[2].size() == 1 && zero_step == 0),
        scale_type(inputs[1].dtype()),
        zero_type(inputs[2].dtype()) {
    for (const double entry : attrs.GetFloats("table")) {
      table.push_back(static_cast<float>(entry));
    }
  }

  int64_t blocks_down() const { return CeilDiv(rows, block_rows); }
  int64_t blocks_across() const { return CeilDiv(columns, block_columns); }

  float ValueAt(const uint8_t* codes, int64_t index) const {
    const int low = static_cast<int>(index * bits % 8);
    const int shift = high_first ? 8 - bits - low : low;
    const int code = (codes[index * bits / 8] >> shift) & ((1 << bits) - 1);
    if (!table.empty()) return table[code];
    const int sign = is_signed ? 1 << (bits - 1) : 0;
    return static_cast<float>((code ^ sign) - sign);
  }

  int64_t rows;
  int64_t columns;
  int64_t block_rows;
  int64_t block_columns;
  int64_t row_step;
  int64_t zero_step;
  int bits;
  bool is_signed;
  bool high_first;
  bool has_one_scale;
  bool has_one_zero;
  DType scale_type;
  DType zero_type;
  std::vector<float> table;
};

}  // namespace benday

#endif  // BENDAY_OPS_QUANTIZED_VOCABULARY_H_
