#include "backends/cpu/gemm.h"

#include <algorithm>
#include <cstdint>
#include <limits>

#include "backends/cpu/simd/gemm.h"
#include "backends/cpu/threads.h"
#include "backends/host/scratch.h"
#include "core/base/tensor.h"
#include "oneapi/dnnl/dnnl.h"

namespace benday::cpu {
namespace {

using host::CeilDiv;
using host::RoundUp;

// As measured: oneDNN is a few percent ahead when there are few rows or the
// sums are short, and far ahead for one row. Our own code wins on larger
// products, above all with a transposed a, and on tiny ones, where a call costs
// too much.
bool OneDnnWins(const Product& p) {
  constexpr int64_t kFew = 128;
  constexpr int64_t kMinTerms = 1 << 18;
  const bool deep_transposed = p.a.transposed && p.k > 2 * kFew;
  return std::min(p.m, p.k) <= kFew && !deep_transposed &&
         (p.m + 8) * p.k * p.n >= kMinTerms;
}

// Writes the terms that the product is added to. Returns whether there are any.
bool WriteTerms(const Product& p) {
  if (p.bias == nullptr && (p.addend.data == nullptr || p.addend.data == p.c)) {
    return p.addend.data != nullptr;
  }
  for (int64_t i = 0; i < p.m; ++i) {
    float* c = p.c + i * p.c_stride;
    const float* addend = p.addend.From(i, 0).data;
    if (p.bias != nullptr && addend != nullptr) {
#pragma omp simd
      for (int64_t j = 0; j < p.n; ++j) c[j] = p.bias[j] + addend[j];
    } else {
      std::copy_n(addend != nullptr ? addend : p.bias, p.n, c);
    }
  }
  return true;
}

// On the calling thread.
void Multiply(const GemmRoutines& routines, Product p, float* scratch) {
  if (OneDnnWins(p)) {
    const ThreadScope scope(1);
    const bool adds = WriteTerms(p);
    if (dnnl_sgemm(p.a.transposed ? 'T' : 'N', p.b.transposed ? 'T' : 'N', p.m,
                   p.n, p.k, p.scale, p.a.data, p.a.stride, p.b.data,
                   p.b.stride, adds ? 1 : 0, p.c, p.c_stride) == dnnl_success) {
      return;
    }
    // It could not get its working memory. Ours is at hand.
    p.bias = nullptr;
    p.addend = {adds ? p.c : nullptr, p.c_stride};
  }
  routines.multiply(p, scratch);
}

}  // namespace

double GemmCycles(int64_t m, int64_t k, int64_t n) {
  // Packing b costs as much as this many more rows would.
  constexpr double kPackingRows = 16;
  constexpr double kTermsPerCycle = 24;
  return (static_cast<double>(m) + kPackingRows) * static_cast<double>(k + 1) *
         static_cast<double>(n) / kTermsPerCycle;
}

Gemm::Gemm(int64_t m, int64_t k, int64_t n, int threads)
    : routines_(GetGemmRoutines()),
      block_rows_(m),
      block_columns_(n),
      split_(1, 0, 1) {
  const double cycles = GemmCycles(m, k, n);
  if (IsWorthThreads(cycles, threads)) {
    double best = std::numeric_limits<double>::infinity();
    for (int across = threads; across > 0; --across) {
      const int64_t rows =
          RoundUp(CeilDiv(m, threads / across), routines_.tile_rows);
      const int64_t columns = RoundUp(CeilDiv(n, across), 16);
      // Each block reads all of its rows of a, which costs as much as packing.
      const double cost = GemmCycles(rows, k, columns + 12);
      if (cost >= best) continue;
      best = cost;
      block_rows_ = rows;
      block_columns_ = columns;
    }
    blocks_across_ = CeilDiv(n, block_columns_);
    split_ = Split(CeilDiv(m, block_rows_) * blocks_across_, cycles, threads);
  }
  part_scratch_size_ =
      RoundUp(routines_.scratch_size(block_rows_, k, block_columns_),
              kAlignment / sizeof(float));
}

void Gemm::Run(const Product& product, float* scratch) const {
  split_.Run([&](int part, int64_t block, int64_t) {
    Product mine = product.From(block / blocks_across_ * block_rows_,
                                block % blocks_across_ * block_columns_);
    mine.m = std::min(mine.m, block_rows_);
    mine.n = std::min(mine.n, block_columns_);
    Multiply(routines_, mine, scratch + part * part_scratch_size_);
  });
}

}  // namespace benday::cpu
