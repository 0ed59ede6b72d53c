#include "backends/cpu/gemm/coded_weight.h"

#include <algorithm>
#include <array>
#include <cstdint>

#include "backends/host/strided.h"

namespace benday::cpu {

CodedWeight CodedWeight::At(const void* const* inputs) const {
  CodedWeight placed = *this;
  placed.codes_ = inputs[0];
  placed.scales_ = inputs[1];
  placed.zeros_ = inputs[2];
  return placed;
}

void CodedWeight::Decode(const void* bytes, int64_t first, int64_t count,
                         float* values) const {
  const CodedMatrix& m = *matrix_;
  routines_.decode(
      {static_cast<const uint8_t*>(bytes), first, count, m.bits, m.is_signed,
       m.high_first, m.table.empty() ? nullptr : m.table.data()},
      values);
}

void CodedWeight::ReadParameters(int64_t block_row, int64_t block,
                                 int64_t count, float* zeros,
                                 float* scales) const {
  const CodedMatrix& m = *matrix_;
  const auto read = [&](const void* all, DType dtype, bool is_one, float* to) {
    const int64_t first = is_one ? 0 : (block_row * m.blocks_across()) + block;
    lanes_.widen(dtype, host::Advance(all, first * ByteWidth(dtype)), to,
                 is_one ? 1 : count);
    if (is_one) std::fill_n(to, count, float{*to});
  };
  read(scales_, m.scale_type, m.has_one_scale, scales);
  if (m.zero_step == 0) return read(zeros_, m.zero_type, m.has_one_zero, zeros);
  Decode(zeros_, (block_row * m.zero_step) + block, count, zeros);
}

void CodedWeight::Widen(int64_t row, int64_t rows, int64_t column,
                        int64_t columns, float* to, int64_t stride) const {
  const CodedMatrix& m = *matrix_;
  const int64_t block = column / m.block_columns;
  const int64_t blocks = CeilDiv(column + columns, m.block_columns) - block;
  std::array<float, kLongestRun> zeros;
  std::array<float, kLongestRun> scales;
  for (int64_t i = row; i < row + rows; ++i, to += stride) {
    if (i == row || i % m.block_rows == 0) {
      ReadParameters(i / m.block_rows, block, blocks, zeros.data(),
                     scales.data());
    }
    Decode(codes_, (i * m.row_step) + column, columns, to);
    routines_.rescale(to, columns, zeros.data(), scales.data(), m.block_columns,
                      column - (block * m.block_columns));
  }
}

void CodedWeight::ReadColumn(int64_t column, int64_t term, int64_t depth,
                             float* to) const {
  // NOLINTNEXTLINE(*-suspicious-call-argument): a term is a row.
  if (!transposed_) return Widen(term, depth, column, 1, to, 1);
  for (int64_t done = 0; done < depth; done += kLongestRun) {
    // NOLINTNEXTLINE(*-suspicious-call-argument): the factor is the transpose.
    Widen(column, 1, term + done, std::min(kLongestRun, depth - done),
          to + done, 0);
  }
}

// A tile has long runs of the stored rows, and stays in the L1 cache.
void CodedWeight::Pack(const GemmRoutines& routines, const MatrixBlock& block,
                       float* panels) const {
  constexpr int64_t kTileFloats = 16 * kLongestRun;
  std::array<float, kTileFloats> tile;
  const int64_t lanes = routines.panel_columns;
  const int64_t most_columns = transposed_ ? lanes : kLongestRun;
  const int64_t most_terms = std::min(kTileFloats / most_columns, kLongestRun);
  for (int64_t column = 0; column < block.columns; column += most_columns) {
    const int64_t columns = std::min(most_columns, block.columns - column);
    for (int64_t term = 0; term < block.depth; term += most_terms) {
      const int64_t depth = std::min(most_terms, block.depth - term);
      const Matrix wide = {tile.data(), transposed_ ? depth : columns,
                           transposed_};
      if (transposed_) {
        Widen(block.column + column, columns, block.term + term, depth,
              tile.data(), wide.stride);
      } else {
        Widen(block.term + term, depth, block.column + column, columns,
              tile.data(), wide.stride);
      }
      for (int64_t at = 0; at < columns; at += lanes) {
        routines.pack_b(wide.From(0, at), depth, std::min(lanes, columns - at),
                        panels + ((column + at) * routines.Steps(block.depth)) +
                            (routines.Steps(term) * lanes));
      }
    }
  }
}

Area CodedWeight::Shares(const MatrixBlock& block, int64_t begin, int64_t end,
                         int64_t count) const {
  constexpr int64_t kFloatBits = 32;
  const auto floats = [&](int64_t codes) {
    return codes * matrix_->bits / kFloatBits;
  };
  const int64_t row = transposed_ ? block.column : block.term;
  const int64_t column = transposed_ ? block.term : block.column;
  const Area all = {static_cast<const float*>(codes_) +
                        floats((row * matrix_->row_step) + column),
                    floats(matrix_->row_step),
                    transposed_ ? block.columns : block.depth,
                    floats(transposed_ ? block.depth : block.columns)};
  return all.Shares(begin, end, count);
}

}  // namespace benday::cpu
