#include "backends/cpu/gemm/gemm.h"

#include <algorithm>
#include <array>
#include <cstdint>

#include "backends/cpu/gemm/thin.h"
#include "backends/cpu/simd/gemm.h"
#include "backends/cpu/simd/rows.h"
#include "backends/cpu/threads.h"
#include "core/base/rounding.h"
#include "core/base/tensor.h"

namespace benday::cpu {
namespace {

// In floats. It stays in the L3 cache from one pass to the next.
constexpr int64_t kLargestCachedResult = 4 << 20;

// Whether it can be computed in other ways than tile by tile.
bool IsPlain(const Product& p) {
  return !p.a.transposed && p.factor.data == nullptr && p.branch.steps == 0;
}

// As measured: with so few rows, packing b costs more than it saves, unless it
// is small.
bool IsBetterUnpacked(const Product& p) {
  constexpr int64_t kFew = 16;
  constexpr int64_t kMinTerms = 1 << 18;
  return p.m <= kFew && IsPlain(p) && (p.m + 8) * p.k * p.n >= kMinTerms;
}

// Writes the terms that the product is added to, or zeros.
void WriteTerms(const Product& p) {
  if (p.bias == nullptr && p.addend.data == p.c) return;
  for (int64_t i = 0; i < p.m; ++i) {
    float* c = p.c + i * p.c_stride;
    const float* addend = p.addend.From(i, 0).data;
    if (p.bias != nullptr && addend != nullptr) {
#pragma omp simd
      for (int64_t j = 0; j < p.n; ++j) c[j] = p.bias[j] + addend[j];
    } else if (p.bias != nullptr || addend != nullptr) {
      std::copy_n(addend != nullptr ? addend : p.bias, p.n, c);
    } else {
      std::fill_n(c, p.n, 0.0F);
    }
  }
}

Packing PackingOf(const Product& pass, const ProductHooks& hooks) {
  if (hooks.stored != nullptr &&
      hooks.stored->PanelsOf({0, pass.k, 0, pass.n}) != nullptr) {
    return Packing::kNeither;
  }
  return pass.a.transposed && !hooks.replaces_b() ? Packing::kBoth
                                                  : Packing::kOfB;
}

}  // namespace

double GemmCycles(int64_t m, int64_t k, int64_t n) {
  // Packing b costs as much as this many more rows would.
  constexpr double kPackingRows = 16;
  constexpr double kTermsPerCycle = 24;
  return (static_cast<double>(m) + kPackingRows) * static_cast<double>(k + 1) *
         static_cast<double>(n) / kTermsPerCycle;
}

bool CanHaveEpilogue(int64_t m, int64_t k, int64_t n) {
  return k <= kMaxDepth || m <= kLargestCachedResult / std::max<int64_t>(n, 1);
}

Gemm::Gemm(int64_t m, int64_t k, int64_t n, bool transposed_a, int threads,
           Factors factors, bool has_epilogue)
    : routines_(GetGemmRoutines(factors)),
      threads_(IsWorthThreads(GemmCycles(m, k, n), threads) ? threads : 1),
      part_scratch_size_(RoundUp(
          BlockMultiplier::ScratchSize(
              m, routines_.Steps(k), n,
              transposed_a || factors == Factors::kRounded, has_epilogue),
          kAlignment / sizeof(float))) {
  if (factors == Factors::kExact &&
      ThinProduct::Suits(
          {.m = m, .k = k, .n = n, .a = {.transposed = transposed_a}})) {
    const int64_t size = ThinProduct(m, k, n, threads_).scratch_size();
    part_scratch_size_ = std::max(
        part_scratch_size_, RoundUp(CeilDiv(size, threads_), kLineFloats));
  }
}

// The terms of a weight's gradient are rows of both factors. Few long rows are
// packed faster than many short pieces, each of which is on a page of its own.
int64_t Gemm::PassDepth(const Product& product) const {
  // A larger cache goes into depth, which saves passes over c.
  constexpr int64_t kWideEnough = 320;
  // Pairs make the sums quicker, but not a pass over c.
  const int64_t shallowest =
      std::clamp<int64_t>(RoundUp(BlockSize() / kWideEnough, kLineFloats),
                          routines_.has_pairs ? 512 : 256, kMaxDepth);
  constexpr int64_t kTermsWorthAPass = 8 << 20;  // For each thread.
  const int64_t size = std::max<int64_t>(product.m * product.n, 1);
  const int64_t per_step = routines_.has_pairs ? 2 : 1;
  if (size > kLargestCachedResult) return per_step * kMaxDepth;
  if (!product.a.transposed) {
    if (product.k <= per_step * kMaxDepth) return per_step * kMaxDepth;
    // Each block reads all of a, so narrower ones cost more than passes do.
    constexpr int64_t kNarrowest = 64;
    return per_step *
           std::clamp(BlockSize() / kNarrowest, kMaxDepth / 2, kMaxDepth);
  }
  return per_step *
         std::clamp(RoundUp(kTermsWorthAPass * threads_ / size, kLineFloats),
                    shallowest, kMaxDepth);
}

void Gemm::Run(const Product& product, float* scratch,
               const ProductHooks& hooks) const {
  if (routines_.factors == Factors::kRounded) {
    return RunPasses(product, scratch, hooks);
  }
  if (!hooks.replaces_b() && hooks.epilogue == nullptr) {
    if (IsBetterUnpacked(product)) return RunUnpacked(product, scratch);
    if (ThinProduct::Suits(product)) {
      const ThinProduct thin(product.m, product.k, product.n, threads_);
      if (thin.scratch_size() <= scratch_size()) {
        return thin.Run(routines_, product, scratch);
      }
    }
  }
  constexpr int64_t kFewRows = 3;  // As when a model generates text.
  if (product.m <= kFewRows && hooks.stored != nullptr &&
      hooks.stored->has_whole_columns() && hooks.source == nullptr &&
      hooks.epilogue == nullptr && IsPlain(product)) {
    return RunByColumns(product, *hooks.stored);
  }
  RunPasses(product, scratch, hooks);
}

// Reads the weight once and in order, and transposes nothing.
void Gemm::RunByColumns(const Product& product, const StoredMatrix& b) const {
  constexpr int64_t kRun = 2048;
  const auto dot = GetRowRoutines().sum_of_products.row;
  WriteTerms(product);
  const Split split(product.n, GemmCycles(product.m, product.k, 1), threads_);
  split.Share([&](int, int64_t begin, int64_t end) {
    std::array<float, kRun> terms;
    for (int64_t column = begin; column < end; ++column) {
      for (int64_t first = 0; first < product.k; first += kRun) {
        const int64_t depth = std::min(kRun, product.k - first);
        b.ReadColumn(column, first, depth, terms.data());
        for (int64_t row = 0; row < product.m; ++row) {
          product.c[row * product.c_stride + column] +=
              product.scale *
              dot(product.a.From(row, first).data, terms.data(), depth);
        }
      }
    }
  });
}

void Gemm::RunUnpacked(const Product& product, float* scratch) const {
  const int64_t lanes = panel_columns();
  const int64_t whole =
      product.b.transposed ? product.n : product.n / lanes * lanes;
  const Split split(CeilDiv(whole, lanes),
                    GemmCycles(product.m, product.k, lanes), threads_);
  split.Run([&](int, int64_t begin, int64_t end) {
    Product part = product.From(0, begin * lanes);
    part.n = std::min(part.n, (end - begin) * lanes);
    WriteTerms(part);
    part.b.transposed ? routines_.add_dots(part) : AddStoredRows(part);
  });
  // Its rows cannot be read in whole vectors.
  if (whole < product.n) RunPasses(product.From(0, whole), scratch, {});
}

// Takes only as many rows of b at a time as the processor can foresee.
void Gemm::AddStoredRows(const Product& product) const {
  constexpr int64_t kRowsAtOnce = 16;
  for (int64_t first = 0; first < product.k; first += kRowsAtOnce) {
    for (int64_t row = 0; row < product.m; row += kStripRows) {
      Product strip = product.From(row, 0).WithTerms(first, kRowsAtOnce);
      strip.m = std::min(strip.m, kStripRows);
      strip.AddToC();
      routines_.multiply(strip, {0, panel_columns()}, Prefetches());
    }
  }
}

void Gemm::RunPasses(const Product& product, float* scratch,
                     const ProductHooks& hooks) const {
  const int64_t most = PassDepth(product);
  if (product.k <= most || hooks.source != nullptr) {
    return RunPass(product, scratch, hooks);
  }
  const int64_t depth =
      RoundUp(CeilDiv(product.k, CeilDiv(product.k, most)), kLineFloats);
  for (int64_t first = 0; first < product.k; first += depth) {
    Product pass = product.WithTerms(first, depth);
    if (first > 0) pass.AddToC();
    const bool is_last = first + depth >= product.k;
    if (!is_last) pass.narrow = nullptr;
    ProductHooks own = is_last ? hooks : ProductHooks();
    own.stored = hooks.stored;
    own.panels = hooks.panels;
    own.first_term = first;
    RunPass(pass, scratch, own);
  }
}

void Gemm::RunPass(const Product& pass, float* scratch,
                   const ProductHooks& hooks) const {
  if (pass.m == 0 || pass.n == 0) return;
  const Blocking blocking(pass.m, routines_.Steps(pass.k), pass.n, threads_,
                          panel_columns(), PackingOf(pass, hooks));
  const auto multiplier = [&](int part) {
    return BlockMultiplier(routines_, pass, blocking, hooks,
                           scratch + part * part_scratch_size_);
  };
  if (threads_ == 1) return multiplier(0).Compute(0, blocking.items());
  const double cycles = GemmCycles(pass.m, pass.k, pass.n);
  const Split split(blocking.items(),
                    cycles / static_cast<double>(blocking.items()), threads_);
  split.Share([&](int part, Claims& claims) {
    BlockMultiplier mine = multiplier(part);
    while (claims.Next()) mine.Compute(claims.begin(), claims.end());
  });
}

}  // namespace benday::cpu
