#include "backends/cpu/simd/gemm.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>

#include "backends/cpu/simd/lanewise.h"
#include "backends/cpu/simd/targets.h"
#include "core/base/rounding.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/gemm.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
// Must follow foreach_target.h.
#include "backends/cpu/simd/few_rows-inl.h"
#include "backends/cpu/simd/packing-inl.h"
#include "backends/cpu/simd/pairs-inl.h"
#include "backends/cpu/simd/thin-inl.h"
#include "backends/cpu/simd/tile-inl.h"
#include "backends/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace benday::cpu::HWY_NAMESPACE {
namespace {

// Where a strip's results go, and what they meet there.
struct Destination {
  Destination(const Product& product, int64_t row)
      : c(product.c != nullptr ? product.c + row * product.c_stride : nullptr),
        narrow(product.narrow != nullptr
                   ? product.narrow + row * product.c_stride
                   : nullptr),
        addend(product.addend.From(row, 0).data),
        factor(product.factor.From(row, 0).data),
        branch(product.branch.From(row, 0).a) {}

  float* c;
  uint16_t* narrow;
  const float* addend;
  const float* factor;
  const float* branch;  // The strip's rows of its a.
};

template <bool kPairs, int kRows, int kVectors>
HWY_INLINE void AddBranch(const Branch& branch, const float* a, int64_t column,
                          Sums<kRows, kVectors>& sums) {
  const int64_t steps = branch.steps;
  const float* b = branch.From(0, column).panels;
#pragma GCC unroll 1
  for (int64_t step = 0; step < steps; ++step, ++a, b += kTileColumns) {
    AddTerm<kPairs, kRows, kVectors>([=](int i) { return a[i * steps]; }, b,
                                     steps * kTileColumns, sums);
  }
}

// `last` reaches the last vector of each row.
template <bool kPairs, int kRows, int kVectors, typename Last>
HWY_INLINE void StoreTile(Sums<kRows, kVectors> sums, const Product& product,
                          Destination to, int64_t column, Last last) {
  const auto for_each_sum = [&](const auto& body) HWY_ATTR
      __attribute__((always_inline)) {
#pragma GCC unroll 6
        for (int i = 0; i < kRows; ++i) {
#pragma GCC unroll 4
          for (int j = 0; j + 1 < kVectors; ++j) {
            body(sums[i][j], i, column + j * kLanes, Whole());
          }
          body(sums[i][kVectors - 1], i, column + (kVectors - 1) * kLanes,
               last);
        }
      };
  AddBranch<kPairs, kRows, kVectors>(product.branch, to.branch, column, sums);
  if (product.scale != 1) {
    for_each_sum([scale = Splat(product.scale)](Vec& sum, int, int64_t, auto)
                     HWY_ATTR { sum *= scale; });
  }
  if (const float* bias = product.bias) {
    for_each_sum([=](Vec& sum, int, int64_t at, auto part)
                     HWY_ATTR { sum += part.Load(bias + at); });
  }
  if (const int64_t stride = product.addend.stride; to.addend != nullptr) {
    for_each_sum([=](Vec& sum, int i, int64_t at, auto part) HWY_ATTR {
      sum += part.Load(to.addend + i * stride + at);
    });
  }
  if (const int64_t stride = product.factor.stride; to.factor != nullptr) {
    for_each_sum([=](Vec& sum, int i, int64_t at, auto part) HWY_ATTR {
      sum *= part.Load(to.factor + i * stride + at);
    });
  }
  const int64_t stride = product.c_stride;
#if HWY_TARGET == HWY_AVX3
  if (kPairs && to.narrow != nullptr) {
    for_each_sum([=](Vec& sum, int i, int64_t at, auto part) HWY_ATTR {
      StoreNarrowed(sum, to.narrow + i * stride + at, part.count);
    });
    if (to.c == nullptr) return;
  }
#endif
  for_each_sum([=](Vec& sum, int i, int64_t at, auto part)
                   HWY_ATTR { part.Store(sum, to.c + i * stride + at); });
}

template <bool kPairs, int kRows>
HWY_INLINE void ClaimTile(const Product& product, Destination to,
                          int64_t column) {
  if (kPairs && to.narrow != nullptr) {
#pragma GCC unroll 6
    for (int i = 0; i < kRows; ++i) {
      const uint16_t* row = to.narrow + i * product.c_stride + column;
      for (int64_t j = 0; j < kTileColumns; j += 2 * kLineFloats) {
        PrefetchToWrite(row + j);
      }
    }
  }
  if (!kPairs || to.c != nullptr) {
    PrefetchTile<kRows>(to.c + column, product.c_stride, /*to_write=*/true);
  }
  if (to.addend != nullptr && to.addend != to.c) {
    PrefetchTile<kRows>(to.addend + column, product.addend.stride,
                        /*to_write=*/false);
  }
  if (to.factor != nullptr && to.factor != to.c) {
    PrefetchTile<kRows>(to.factor + column, product.factor.stride,
                        /*to_write=*/false);
  }
}

// One vector a row gives too few sums to hide the latency of adding to them, as
// in the products of a low-rank branch. So each half of the terms has its own.
template <bool kPairs, int kRows>
HWY_INLINE Sums<kRows, 1> SumNarrowTile(const Product& product, TileTerms terms,
                                        Prefetcher& prefetcher) {
  const float* a = terms.a;
  const float* b = terms.b;
  const int64_t row_step = product.a.transposed ? 1 : product.a.stride;
  const int64_t a_step = product.a.transposed ? product.a.stride : 1;
  const int64_t b_step = product.b.stride;
  Sums<kRows, 1> even, odd;
#pragma GCC unroll 6
  for (int i = 0; i < kRows; ++i) even[i][0] = odd[i][0] = Zero();
  const auto add_term = [&](Sums<kRows, 1>& sums) HWY_ATTR
      __attribute__((always_inline)) {
        const Vec row = Whole::Load(b);
#pragma GCC unroll 6
        for (int i = 0; i < kRows; ++i) {
          Accumulate<kPairs>(Splat(a[i * row_step]), row, sums[i][0]);
        }
        a += a_step;
        b += b_step;
      };
  int64_t left = terms.steps;
  for (; left >= kTermsPerTurn; left -= kTermsPerTurn) {
    prefetcher.TakeTurn();
#pragma GCC unroll 2
    for (int p = 0; p < kTermsPerTurn; p += 2) {
      add_term(even);
      add_term(odd);
    }
  }
#pragma GCC unroll 1
  for (; left > 0; --left) add_term(even);
#pragma GCC unroll 6
  for (int i = 0; i < kRows; ++i) even[i][0] += odd[i][0];
  return even;
}

// The columns after the last whole tile, which take kVectors or fewer.
template <bool kPairs, int kRows, int kVectors>
HWY_NOINLINE void MultiplyEdge(const Product& product, TileTerms terms,
                               Destination to, int64_t column, int64_t end,
                               Prefetcher prefetcher) {
  const int64_t in_last = end - column - (kVectors - 1) * kLanes;
  if constexpr (kVectors > 1) {
    if (in_last <= 0) {
      return MultiplyEdge<kPairs, kRows, kVectors - 1>(product, terms, to,
                                                       column, end, prefetcher);
    }
    StoreTile<kPairs, kRows, kVectors>(
        SumTile<kPairs, kRows, kVectors, Layout::kAny>(product, terms, 0,
                                                       prefetcher),
        product, to, column, Partial{in_last});
  } else {
    StoreTile<kPairs, kRows, 1>(
        SumNarrowTile<kPairs, kRows>(product, terms, prefetcher), product, to,
        column, Partial{in_last});
  }
}

// Of the first tile of the strip at `row`, as far as the staircase needs them.
template <bool kPairs, int kRows>
HWY_INLINE TileTerms StripTerms(const Product& product, const float* a,
                                int64_t row) {
  constexpr int kShift = kPairs ? 1 : 0;  // From terms to steps.
  const Staircase& stairs = product.staircase;
  const int64_t first =
      std::clamp<int64_t>((row + stairs.first_term) >> kShift, 0, product.k);
  const int64_t end = std::clamp(
      (row + kRows - 1 + stairs.end_term + kShift) >> kShift, first, product.k);
  return {a + first * (product.a.transposed ? product.a.stride : 1),
          product.b.data + first * product.b.stride, end - first};
}

template <bool kPairs, int kRows, Layout kLayout>
HWY_NOINLINE void MultiplyStrips(const Product& product, Spacing spacing,
                                 const Prefetches& prefetches) {
  Prefetcher prefetcher(prefetches);
  const float* a = product.a.data;
  for (int64_t row = 0; row < product.m; row += kRows, a += spacing.strips) {
    prefetcher.Start(prefetches.strips, product, row);
    const Destination to(product, row);
    TileTerms terms = StripTerms<kPairs, kRows>(product, a, row);
    const int64_t wanted = row + kRows - 1 + product.staircase.end_column;
    const int64_t end = std::min(product.n, (wanted + kLanes - 1) & -kLanes);
    int64_t column = 0;
    if constexpr (kRows * kTileVectors <= 4) {
      // One panel would give too few sums to hide the latency of adding to
      // them.
      for (; column + 2 * kTileColumns <= end;
           column += 2 * kTileColumns, terms.b += 2 * spacing.panels) {
        StoreTile<kPairs, kRows, 2 * kTileVectors>(
            SumTile<kPairs, kRows, 2 * kTileVectors, kLayout>(
                product, terms, spacing.panels, prefetcher),
            product, to, column, Whole());
      }
    }
    for (; column + kTileColumns <= end;
         column += kTileColumns, terms.b += spacing.panels) {
      if (prefetches.claims) ClaimTile<kPairs, kRows>(product, to, column);
      StoreTile<kPairs, kRows, kTileVectors>(
          SumTile<kPairs, kRows, kTileVectors, kLayout>(
              product, terms, spacing.panels, prefetcher),
          product, to, column, Whole());
    }
    if (column < end) {
      MultiplyEdge<kPairs, kRows, kTileVectors>(product, terms, to, column, end,
                                                prefetcher);
    }
  }
}

void MultiplyScattered(const ScatteredStrip& strip,
                       const Prefetches& prefetches) {
  Prefetcher prefetcher(prefetches);
  const Rows rows = strip.a;
  for (int64_t column = 0; column < strip.n; column += kTileColumns) {
    auto sums =
        SumTile</*kPairs=*/false, kStripRows, kTileVectors, Layout::kScattered>(
            {},
            {nullptr, strip.panels + column / kTileColumns * strip.panel_step,
             strip.k},
            0, prefetcher, rows);
#pragma GCC unroll 6
    for (int i = 0; i < kStripRows; ++i) {
      float* c = strip.c[i] + column;
#pragma GCC unroll 4
      for (int j = 0; j < kTileVectors; ++j) {
        Whole::Store(Whole::Load(c + j * kLanes) + sums[i][j], c + j * kLanes);
      }
    }
  }
}

template <bool kPairs, size_t... kIndex>
constexpr auto StripsByRows(std::index_sequence<kIndex...> /*indices*/) {
  return std::array{&MultiplyStrips<kPairs, kIndex + 1, Layout::kAny>...};
}

template <bool kPairs>
void Multiply(const Product& product, Spacing spacing,
              const Prefetches& prefetches) {
  static constexpr auto kGeneral =
      StripsByRows<kPairs>(std::make_index_sequence<kStripRows>());
  auto* code = kGeneral[std::min(product.m, kStripRows) - 1];
  if (product.m >= kStripRows && product.b.stride == kTileColumns) {
    if (!product.a.transposed) {
      code = MultiplyStrips<kPairs, kStripRows, Layout::kPackedB>;
    } else if (product.a.stride == kStripRows) {
      code = MultiplyStrips<kPairs, kStripRows, Layout::kBothPacked>;
    }
  }
  code(product, spacing, prefetches);
}

void RoundRun(const float* from, float* to, int64_t count) {
  GetLaneRoutines().round_to_bf16(from, nullptr, nullptr, to, count);
}

void PackRoundedA(const Matrix& a, int64_t rows, int64_t depth, float* strips,
                  int64_t strip_stride) {
  if (!a.transposed) {
    for (int64_t i = 0; i < rows; ++i) {
      RoundRun(a.From(i, 0).data, strips + i * (strip_stride / kStripRows),
               depth);
    }
    return;
  }
  PackA(a, rows, depth, strips, strip_stride);
  for (; rows > 0; rows -= kStripRows, strips += strip_stride) {
    RoundRun(strips, strips, depth * kStripRows);
  }
}

void PackRoundedB(const Matrix& b, int64_t depth, int64_t columns,
                  float* panels) {
  PackB(b, depth, columns, panels);
  RoundRun(panels, panels, depth * RoundUp(columns, kTileColumns));
}

}  // namespace

GemmRoutines MakeGemmRoutines(Factors factors) {
  const bool rounds = factors == Factors::kRounded;
  GemmRoutines routines = {.factors = factors,
                           .has_pairs = false,
                           .panel_columns = kTileColumns,
                           .pack_a = rounds ? PackRoundedA : PackA,
                           .pack_b = rounds ? PackRoundedB : PackB,
                           .multiply = Multiply</*kPairs=*/false>,
                           .multiply_scattered = MultiplyScattered,
                           .add_dots = AddAllDots,
                           .multiply_thin = MultiplyThin,
                           .transpose = Transpose};
#if HWY_TARGET == HWY_AVX3
  if (rounds && __builtin_cpu_supports("avx512bf16")) {
    routines.has_pairs = true;
    routines.pack_a = PackPairsOfA;
    routines.pack_b = PackPairsOfB;
    routines.multiply = Multiply</*kPairs=*/true>;
  }
#endif
  return routines;
}

}  // namespace benday::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace benday::cpu {

HWY_EXPORT(MakeGemmRoutines);

GemmRoutines GetGemmRoutines(Factors factors) {
  return HWY_DYNAMIC_DISPATCH(MakeGemmRoutines)(factors);
}

}  // namespace benday::cpu
#endif
