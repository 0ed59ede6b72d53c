// Routines that work along rows of f32, on one thread.

#ifndef BENDAY_BACKENDS_CPU_SIMD_ROWS_H_
#define BENDAY_BACKENDS_CPU_SIMD_ROWS_H_

#include <cstdint>

#include "backends/host/random.h"

namespace benday::cpu {

// Only the sum of products reads `z`, which has the layout of `x`.
struct Reducer {
  // Of one row, in many separate chains.
  float (*row)(const float* x, const float* z, int64_t size);

  // Of each column of at least one row.
  void (*columns)(const float* x, const float* z, int64_t stride, int64_t rows,
                  int64_t columns, float* out);
};

struct Moments {
  float mean;
  float inverse_deviation;
};

struct RowBlock {
  int64_t rows;
  int64_t size;
  int64_t stride;
};

// Rows have `size` elements. An output may be the same memory as an input.
struct RowRoutines {
  Reducer sum;
  Reducer sum_of_products;
  Reducer max;
  Reducer min;

  // Each takes a block in one pass, and sums over its rows.
  void (*centre)(const float* x, const float* means, float* centred,
                 RowBlock block, float* squares);
  void (*sums_and_products)(const float* x, const float* z, RowBlock block,
                            float* sums, float* products);

  void (*softmax)(const float* x, float* y, int64_t size);
  void (*softmax_grad)(const float* y, const float* dy, float* dx,
                       int64_t size);
  void (*log_softmax)(const float* x, float* y, int64_t size);

  // Writes exp(x - shift), for a shift that no x exceeds.
  void (*exponentiate)(const float* x, float shift, float* y, int64_t size);

  // The label is in range. `loss` may be null.
  float (*cross_entropy)(const float* x, int64_t label, int64_t size);
  void (*cross_entropy_grad)(const float* x, int64_t label, float dloss,
                             float* dx, int64_t size, float* loss);

  Moments (*layer_norm)(const float* x, const float* scale, const float* bias,
                        float epsilon, float* y, int64_t size);

  // Adds to `dscale` and `dbias`.
  void (*layer_norm_grad)(const float* x, const float* scale, Moments moments,
                          const float* dy, float* dx, float* dscale,
                          float* dbias, int64_t size);

  void (*rms_norm)(const float* x, const float* scale, float epsilon, float* y,
                   int64_t size);
  void (*rms_norm_grad)(const float* x, const float* scale, float epsilon,
                        const float* dy, float* dx, int64_t size);

  void (*rotate)(const float* x, const float* cosines, const float* sines,
                 bool transposed, float* y, int64_t size);

  // `first` is the index in the stream of the row's first element.
  void (*random)(host::RandomStream stream, int64_t first, float* y,
                 int64_t size);
  void (*dropout)(host::RandomStream stream, int64_t first, double ratio,
                  const float* x, float* y, int64_t size);
};

// For the best instruction set that this machine has.
RowRoutines GetRowRoutines();

}  // namespace benday::cpu

#endif  // BENDAY_BACKENDS_CPU_SIMD_ROWS_H_
