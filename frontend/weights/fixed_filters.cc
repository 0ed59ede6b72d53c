#include "frontend/weights/fixed_filters.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <vector>

#include "frontend/weights/initializer_traits.h"

namespace benday {
namespace {

// A tensor with two axes longer than 1, as rows in either direction.
struct Matrix {
  double At(int64_t row, int64_t column) const {
    return tensor->DoubleAt(row * row_stride + column * column_stride);
  }

  const Tensor* tensor;
  int64_t rows;
  int64_t columns;
  int64_t row_stride;
  int64_t column_stride;
};

std::vector<Matrix> BothWays(const Tensor& tensor) {
  Shape shape = tensor.shape();
  std::erase(shape, 1);
  if (shape.size() != 2) return {};
  return {{&tensor, shape[0], shape[1], shape[1], 1},
          {&tensor, shape[1], shape[0], 1, shape[1]}};
}

double ToleranceFor(const Tensor& tensor) {
  return ByteWidth(tensor.dtype()) < 4 ? 3e-2 : 1e-3;
}

// Down each column, a sinusoid has x[k - 1] + x[k + 1] = 2 cos(angle) x[k],
// whatever its phase and amplitude. Row 0 may be scaled apart.
bool HasRisingFrequencies(const Matrix& m, int64_t spacing) {
  constexpr int kRows = 4;
  if (m.rows <= kRows * spacing || m.columns < 8) return false;
  double lowest = 1;
  double highest = -1;
  int64_t telling = 0;
  for (int64_t column = 0; column < m.columns; ++column) {
    const double a = m.At(spacing, column);
    const double b = m.At(2 * spacing, column);
    const double c = m.At(3 * spacing, column);
    const double d = m.At(4 * spacing, column);
    const double size = a * a + b * b + c * c + d * d;
    if (std::abs((a + c) * c - (b + d) * b) >
        ToleranceFor(*m.tensor) * size + 1e-10) {
      return false;
    }
    if (size == 0 || b * b < size / 20) continue;
    ++telling;
    lowest = std::min(lowest, (a + c) / (2 * b));
    highest = std::max(highest, (a + c) / (2 * b));
  }
  return telling >= m.columns / 4 && highest - lowest > 1;
}

bool HasRisingBumps(const Matrix& m) {
  if (m.rows < 4 || m.columns < 8) return false;
  int64_t start = 0;
  int64_t covered = 0;
  for (int64_t row = 0; row < m.rows; ++row) {
    std::optional<int64_t> first;
    int64_t last = 0;
    for (int64_t column = 0; column < m.columns; ++column) {
      const double value = m.At(row, column);
      if (value == 0) continue;
      if (value < 0 || column < start || (first && column > last + 1)) {
        return false;
      }
      first = first.value_or(column);
      last = column;
      ++covered;
    }
    start = first.value_or(start);
    if (covered > m.rows * m.columns / 3) return false;
  }
  // A diagonal is where a learned matrix may start.
  return covered > std::min(m.rows, m.columns) && start > 0;
}

}  // namespace

bool IsFourierBasis(const Tensor& tensor) {
  return std::ranges::any_of(BothWays(tensor), [](const Matrix& matrix) {
    // Real and imaginary rows may alternate.
    return HasRisingFrequencies(matrix, 1) || HasRisingFrequencies(matrix, 2);
  });
}

bool IsFilterBank(const Tensor& tensor) {
  return std::ranges::any_of(BothWays(tensor), HasRisingBumps) &&
         !IsRegular(tensor);
}

bool IsRamp(const Tensor& tensor) {
  const int64_t size = tensor.size();
  if (size < 4 || std::ranges::max(tensor.shape()) != size) return false;
  const double first = tensor.DoubleAt(0);
  const double span = tensor.DoubleAt(size - 1) - first;
  for (int64_t i = 1; i < size; ++i) {
    const double expected =
        first + span * static_cast<double>(i) / static_cast<double>(size - 1);
    if (std::abs(tensor.DoubleAt(i) - expected) >=
        ToleranceFor(tensor) / 4 * std::abs(span)) {
      return false;
    }
  }
  return true;
}

bool IsSymmetricFilter(const Tensor& tensor) {
  const Shape& shape = tensor.shape();
  const bool is_vector = std::ranges::max(shape) == tensor.size();
  if (!is_vector && shape.size() < 3) return false;
  const int64_t taps =
      is_vector ? tensor.size() : tensor.size() / (shape[0] * shape[1]);
  if (taps < (is_vector && shape.size() < 3 ? 8 : 3) || IsUniform(tensor)) {
    return false;
  }
  // A periodic window mirrors all but its first element.
  const auto mirrors = [&](int64_t skipped) {
    for (int64_t i = 0; i < tensor.size(); ++i) {
      const int64_t tap = i % taps;
      if (tap < skipped) continue;
      const double x = std::abs(tensor.DoubleAt(i));
      const double y =
          std::abs(tensor.DoubleAt(i + taps - 1 + skipped - 2 * tap));
      if (std::abs(x - y) > 1e-3 * std::max(x, y) + 1e-7) return false;
    }
    return true;
  };
  return mirrors(0) || (is_vector && taps >= 8 && mirrors(1));
}

}  // namespace benday
