// The kernel that widens quantised weights.

#include <cstdint>

#include "backends/reference/kernels.h"
#include "backends/reference/wide.h"
#include "ops/quantized/vocabulary.h"

namespace benday::reference {
namespace {

Kernel PrepareDequantize(const Node& node) {
  return {[matrix = CodedMatrix(node.attrs(), node.inputs())](
              const KernelArgs& args) {
    auto* out = args.out<float>();
    for (int64_t row = 0; row < matrix.rows; ++row) {
      const int64_t block_row = row / matrix.block_rows;
      for (int64_t column = 0; column < matrix.columns; ++column) {
        const int64_t block = column / matrix.block_columns;
        const int64_t at = (block_row * matrix.blocks_across()) + block;
        float scale = 0;
        float zero = 0;
        Load(matrix.scale_type, args.inputs[1], matrix.has_one_scale ? 0 : at,
             1, &scale);
        if (matrix.zero_step > 0) {
          zero = matrix.ValueAt(args.in<uint8_t>(2),
                                (block_row * matrix.zero_step) + block);
        } else {
          Load(matrix.zero_type, args.inputs[2], matrix.has_one_zero ? 0 : at,
               1, &zero);
        }
        const float value = matrix.ValueAt(args.in<uint8_t>(),
                                           (row * matrix.row_step) + column);
        *out++ = (value - zero) * scale;
      }
    }
    return absl::OkStatus();
  }};
}

}  // namespace

void AddQuantizedKernels(Registry& registry) {
  AddKernel(registry, op::kDequantize, PrepareDequantize);
}

}  // namespace benday::reference
