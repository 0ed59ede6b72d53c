#include "backends/cpu/gemm/paired_matrix.h"

#include <bit>
#include <cstdint>

#include "backends/cpu/forms.h"

namespace benday::cpu {
namespace {

MatrixBlock InSteps(const MatrixBlock& block) {
  return {block.term / 2, block.depth / 2, block.column, block.columns};
}

}  // namespace

PairedMatrix::PairedMatrix(int64_t k, int64_t n)
    : steps_(k / 2, n, DType::kF32, kPanels, /*transposed=*/false) {}

PairedMatrix PairedMatrix::At(const void* data) const {
  PairedMatrix placed = *this;
  placed.steps_ = steps_.At(data);
  return placed;
}

const float* PairedMatrix::PanelsOf(const MatrixBlock& block) const {
  return steps_.PanelsOf(InSteps(block));
}

void PairedMatrix::ReadColumn(int64_t column, int64_t term, int64_t depth,
                              float* to) const {
  for (int64_t i = term; i < term + depth; ++i, ++to) {
    steps_.ReadColumn(column, i / 2, 1, to);
    const auto pair = std::bit_cast<uint32_t>(*to);
    *to = std::bit_cast<float>(i % 2 == 0 ? pair << 16 : pair >> 16 << 16);
  }
}

void PairedMatrix::Pack(const GemmRoutines& /*routines*/,
                        const MatrixBlock& block, float* panels) const {
  steps_.Pack(copying_, InSteps(block), panels);
}

Area PairedMatrix::Shares(const MatrixBlock& block, int64_t begin, int64_t end,
                          int64_t count) const {
  return steps_.Shares(InSteps(block), begin, end, count);
}

}  // namespace benday::cpu
