// Matrix products and transposes on one thread.

#ifndef BENDAY_BACKENDS_CPU_SIMD_GEMM_H_
#define BENDAY_BACKENDS_CPU_SIMD_GEMM_H_

#include <cstdint>

namespace benday::cpu {

// An f32 matrix whose stored rows are `stride` elements apart.
struct Matrix {
  // The part that starts at a row and column, counted after any transpose.
  Matrix From(int64_t row, int64_t column) const {
    if (data == nullptr) return *this;
    const int64_t offset =
        transposed ? column * stride + row : row * stride + column;
    return {data + offset, stride, transposed};
  }

  Matrix Transposed() const { return {data, stride, !transposed}; }

  const float* data = nullptr;
  int64_t stride = 0;
  bool transposed = false;
};

// c[m,n] = scale * a[m,k] b[k,n] + bias + addend
struct Product {
  // The product that gives c from a row and column on.
  Product From(int64_t row, int64_t column) const {
    return {.m = m - row,
            .k = k,
            .n = n - column,
            .a = a.From(row, 0),
            .b = b.From(0, column),
            .c = c + row * c_stride + column,
            .c_stride = c_stride,
            .scale = scale,
            .bias = bias != nullptr ? bias + column : nullptr,
            .addend = addend.From(row, column)};
  }

  int64_t m = 0;
  int64_t k = 0;
  int64_t n = 0;
  Matrix a;
  Matrix b;
  float* c = nullptr;
  int64_t c_stride = 0;
  float scale = 1;
  const float* bias = nullptr;  // One row, or null.
  Matrix addend;                // Not transposed. May be c, or absent.
};

struct GemmRoutines {
  // Products split best at multiples of these.
  int64_t tile_rows;
  int64_t tile_columns;

  // How many floats `multiply` needs for any product up to these sizes.
  int64_t (*scratch_size)(int64_t m, int64_t k, int64_t n);

  void (*multiply)(const Product& product, float* scratch);

  // to[j][i] = from[i][j], for any elements of four bytes.
  void (*transpose)(const float* from, int64_t from_stride, int64_t rows,
                    int64_t columns, float* to, int64_t to_stride);
};

// For the best instruction set that this machine has.
GemmRoutines GetGemmRoutines();

}  // namespace benday::cpu

#endif  // BENDAY_BACKENDS_CPU_SIMD_GEMM_H_
