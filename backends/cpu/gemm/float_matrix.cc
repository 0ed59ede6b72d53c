#include "backends/cpu/gemm/float_matrix.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "backends/cpu/forms.h"
#include "core/base/rounding.h"

namespace benday::cpu {
namespace {

constexpr int64_t kWidestPanel = 64;

}  // namespace

FloatMatrix::FloatMatrix(int64_t k, int64_t n, DType dtype,
                         std::string_view form, bool transposed)
    : k_(k),
      n_(n),
      dtype_(dtype),
      width_(ByteWidth(dtype)),
      in_panels_(!form.empty()),
      by_columns_(transposed != (form == kTransposedPanels)) {}

FloatMatrix FloatMatrix::At(const void* data) const {
  FloatMatrix placed = *this;
  placed.data_ = data;
  return placed;
}

int64_t FloatMatrix::Stride(int64_t term, int64_t column) const {
  const int64_t length = by_columns_ ? k_ : n_;
  if (!in_panels_) return length;
  const int64_t lanes = panel_columns_;
  return std::min(lanes, length - ((by_columns_ ? term : column) & -lanes));
}

const void* FloatMatrix::Address(int64_t term, int64_t column) const {
  const int64_t row = by_columns_ ? column : term;
  const int64_t along = by_columns_ ? term : column;
  const int64_t panel = in_panels_ ? along & -panel_columns_ : 0;
  const int64_t offset = panel * (by_columns_ ? n_ : k_) +
                         row * Stride(term, column) + along - panel;
  return static_cast<const std::byte*>(data_) + offset * width_;
}

const float* FloatMatrix::PanelsOf(const MatrixBlock& block) const {
  if (!in_panels_ || by_columns_ || dtype_ != DType::kF32 ||
      block.columns % panel_columns_ != 0) {
    return nullptr;
  }
  return static_cast<const float*>(Address(block.term, block.column));
}

void FloatMatrix::ReadColumn(int64_t column, int64_t term, int64_t depth,
                             float* to) const {
  for (const int64_t end = term + depth; term < end;) {
    const int64_t in_one_run =
        in_panels_ ? RoundUp(term + 1, panel_columns_) : end;
    const int64_t count = by_columns_ ? std::min(in_one_run, end) - term : 1;
    widen_(dtype_, Address(term, column), to, count);
    term += count;
    to += count;
  }
}

std::optional<Matrix> FloatMatrix::AsOperand(const MatrixBlock& block) const {
  const auto* from =
      static_cast<const float*>(Address(block.term, block.column));
  const int64_t stride = Stride(block.term, block.column);
  if (dtype_ == DType::kF32) return Matrix{from, stride, by_columns_};
  if (dtype_ != DType::kBF16 || stride % 2 != 0) return std::nullopt;
  return Matrix{from, stride / 2, by_columns_, /*paired=*/true};
}

void FloatMatrix::PackTile(const GemmRoutines& routines,
                           const MatrixBlock& tile, float* to) const {
  if (const std::optional<Matrix> b = AsOperand(tile)) {
    return routines.pack_b(*b, tile.depth, tile.columns, to);
  }
  const void* from = Address(tile.term, tile.column);
  const int64_t stride = Stride(tile.term, tile.column);
  std::array<float, kWidestPanel * kWidestPanel> wide;
  const int64_t rows = by_columns_ ? tile.columns : tile.depth;
  const int64_t length = by_columns_ ? tile.depth : tile.columns;
  const int64_t at_once = stride == length ? rows : 1;
  for (int64_t row = 0; row < rows; row += at_once) {
    widen_(dtype_, static_cast<const std::byte*>(from) + row * stride * width_,
           wide.data() + row * length, at_once * length);
  }
  routines.pack_b({wide.data(), length, by_columns_}, tile.depth, tile.columns,
                  to);
}

void FloatMatrix::Pack(const GemmRoutines& routines, const MatrixBlock& block,
                       float* panels) const {
  if (!in_panels_ && AsOperand(block)) return PackTile(routines, block, panels);
  const int64_t lanes = panel_columns_;
  int64_t done = 0;  // Of the columns.
  const bool copies =
      in_panels_ && !by_columns_ && routines.factors == Factors::kExact;
  for (; copies && done + lanes <= block.columns; done += lanes) {
    widen_(dtype_, Address(block.term, block.column + done),
           panels + done * block.depth, block.depth * lanes);
  }
  const int64_t most = in_panels_ && by_columns_ ? lanes : kWidestPanel;
  const int64_t end = block.term + block.depth;
  for (int64_t term = block.term; term < end;) {
    const int64_t depth = std::min(RoundUp(term + 1, most), end) - term;
    for (int64_t at = done; at < block.columns; at += lanes) {
      PackTile(
          routines,
          {term, depth, block.column + at, std::min(lanes, block.columns - at)},
          panels + at * routines.Steps(block.depth) +
              routines.Steps(term - block.term) * lanes);
    }
    term += depth;
  }
}

Area FloatMatrix::Shares(const MatrixBlock& block, int64_t begin, int64_t end,
                         int64_t count) const {
  const auto floats = [&](int64_t elements) {
    return elements * width_ / int64_t{sizeof(float)};
  };
  const auto* start =
      static_cast<const float*>(Address(block.term, block.column));
  const int64_t rows = by_columns_ ? block.columns : block.depth;
  const int64_t length = by_columns_ ? block.depth : block.columns;
  if (!in_panels_) {
    return Area{start, floats(by_columns_ ? k_ : n_), rows, floats(length)}
        .Shares(begin, end, count);
  }
  // There may be only a few panels, so a share has some rows of each.
  const int64_t lanes = panel_columns_;
  const int64_t first = rows * begin / count;
  return {start + floats(first * lanes),
          floats((by_columns_ ? n_ : k_) * lanes), length / lanes,
          floats((rows * end / count - first) * lanes)};
}

}  // namespace benday::cpu
