#include "backends/cpu/gemm.h"

#include <algorithm>
#include <cstdint>
#include <cstdlib>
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

// Writes the terms that the product is added to. Returns whether there are any.
bool WriteTerms(const Product& p, int threads) {
  if (p.bias == nullptr && (p.addend.data == nullptr || p.addend.data == p.c)) {
    return p.addend.data != nullptr;
  }
  const double row_cycles = 8 * kCyclesPerByte * static_cast<double>(p.n);
  Split(p.m, row_cycles, threads).Run([&](int, int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      float* c = p.c + i * p.c_stride;
      const float* addend = p.addend.From(i, 0).data;
      if (p.bias != nullptr && addend != nullptr) {
#pragma omp simd
        for (int64_t j = 0; j < p.n; ++j) c[j] = p.bias[j] + addend[j];
      } else {
        std::copy_n(addend != nullptr ? addend : p.bias, p.n, c);
      }
    }
  });
  return true;
}

void MultiplyWithOneDnn(const Product& p, int threads) {
  const ThreadScope scope(threads);
  const float beta = WriteTerms(p, threads) ? 1 : 0;
  dnnl_sgemm(p.a.transposed ? 'T' : 'N', p.b.transposed ? 'T' : 'N', p.m, p.n,
             p.k, p.scale, p.a.data, p.a.stride, p.b.data, p.b.stride, beta,
             p.c, p.c_stride);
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
      uses_onednn_(getenv("DNNL") && GemmCycles(m, k, n) > 200000),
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
  part_scratch_size_ = RoundUp(routines_.scratch_size(k, block_columns_),
                               kAlignment / sizeof(float));
}

void Gemm::Run(const Product& product, float* scratch) const {
  if (uses_onednn_) return MultiplyWithOneDnn(product, split_.parts());
  split_.Run([&](int part, int64_t block, int64_t) {
    Product mine = product.From(block / blocks_across_ * block_rows_,
                                block % blocks_across_ * block_columns_);
    mine.m = std::min(mine.m, block_rows_);
    mine.n = std::min(mine.n, block_columns_);
    routines_.multiply(mine, scratch + part * part_scratch_size_);
  });
}

}  // namespace benday::cpu
