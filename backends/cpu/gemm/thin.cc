#include "backends/cpu/gemm/thin.h"

#include <algorithm>
#include <cstdint>

#include "backends/cpu/gemm/gemm.h"
#include "backends/cpu/threads.h"
#include "core/base/rounding.h"

namespace benday::cpu {
namespace {

// Fewer would not repay the sums of a run.
constexpr int64_t kFewestTerms = 128;

// So that the sums and the terms at hand stay in the L2 cache.
constexpr int64_t kWidest = 32 * kThinGrain;

}  // namespace

bool ThinProduct::Suits(const Product& p) {
  const auto [rows, columns] = std::minmax(p.m, p.n);
  return p.a.transposed && !p.b.transposed && p.scale == 1 &&
         p.bias == nullptr && p.factor.data == nullptr && p.branch.steps == 0 &&
         p.k >= kFewestTerms && rows > 0 && rows <= kThinRows &&
         columns >= 2 * kThinGrain;
}

ThinProduct::ThinProduct(int64_t m, int64_t k, int64_t n, int threads)
    : threads_(threads),
      transposed_(n < m),
      rows_(std::min(m, n)),
      columns_(std::max(m, n)),
      // Longer sums would gather more rounding errors.
      runs_(
          std::min(RoundUp(CeilDiv(k, kMaxDepth), threads), k / kFewestTerms)),
      depth_(CeilDiv(k, runs_)) {
  const int64_t pieces =
      RoundUp(CeilDiv(columns_, kWidest), CeilDiv(threads, runs_));
  width_ = RoundUp(CeilDiv(columns_, pieces), kThinGrain);
}

int64_t ThinProduct::OffsetOf(int64_t run, int64_t column) const {
  return (run * RoundUp(columns_, kThinGrain) + column) *
         RoundUp(rows_, kThinTileRows);
}

void ThinProduct::Run(const GemmRoutines& routines, const Product& product,
                      float* scratch) const {
  const Area a = product.a.First(product.m, product.k);
  const Area b = product.b.First(product.k, product.n);
  const int64_t pieces = CeilDiv(columns_, width_);
  const Split split(runs_ * pieces, GemmCycles(rows_, depth_, width_),
                    threads_);
  split.Share([&](int, int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const int64_t run = task / pieces;
      const int64_t column = task % pieces * width_;
      Area wide = (transposed_ ? a : b).Rows(run * depth_, depth_);
      wide.data += column;
      wide.columns = std::min(width_, columns_ - column);
      routines.multiply_thin((transposed_ ? b : a).Rows(run * depth_, depth_),
                             wide, scratch + OffsetOf(run, column));
    }
  });
  Finish(routines, product, scratch);
}

void ThinProduct::Finish(const GemmRoutines& routines, const Product& product,
                         float* sums) const {
  const int64_t size = rows_ * kThinGrain;
  const Split split(CeilDiv(columns_, kThinGrain),
                    static_cast<double>(runs_ * size), threads_);
  split.Run([&](int, int64_t begin, int64_t end) {
    for (int64_t first = begin * kThinGrain; first < end * kThinGrain;
         first += kThinGrain) {
      float* total = sums + OffsetOf(0, first);
      for (int64_t run = 1; run < runs_; ++run) {
        const float* more = sums + OffsetOf(run, first);
#pragma omp simd
        for (int64_t i = 0; i < size; ++i) total[i] += more[i];
      }
      const int64_t count = std::min(kThinGrain, columns_ - first);
      const Product part =
          transposed_ ? product.From(first, 0) : product.From(0, first);
      const Matrix addend =
          transposed_ ? part.addend.Transposed() : part.addend;
      for (int64_t i = 0; i < rows_; ++i) {
        float* row = total + i * kThinGrain;
        for (int64_t j = 0; addend.data != nullptr && j < count; ++j) {
          row[j] += *addend.From(i, j).data;
        }
        if (!transposed_) std::copy_n(row, count, part.c + i * part.c_stride);
      }
      if (transposed_) {
        routines.transpose(total, kThinGrain, rows_, count, part.c,
                           part.c_stride);
      }
    }
  });
}

}  // namespace benday::cpu
