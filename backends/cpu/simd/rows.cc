#include "backends/cpu/simd/rows.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <limits>

#include "backends/cpu/simd/targets.h"
#include "backends/host/random.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/rows.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
// Must follow foreach_target.h.
#include "backends/cpu/simd/math-inl.h"
#include "backends/cpu/simd/vector-inl.h"
#include "hwy/cache_control.h"

HWY_BEFORE_NAMESPACE();
namespace benday::cpu::HWY_NAMESPACE {
namespace {

struct SumOf {
  static constexpr float kIdentity = 0;
  static Vec Combine(Vec x, Vec y) { return x + y; }
  static float Finish(Vec x) { return hn::ReduceSum(kTag, x); }
};

// May drop a NaN, which suits a row that the NaN spoils anyway.
struct QuickMaxOf {
  static constexpr float kIdentity = -kInfinity;
  static Vec Combine(Vec x, Vec y) { return hn::Max(x, y); }
  static float Finish(Vec x) { return hn::ReduceMax(kTag, x); }
};

template <bool kLargest>
struct ExtremeOf {
  static constexpr float kIdentity = kLargest ? -kInfinity : kInfinity;
  static Vec Combine(Vec x, Vec y) {
    return kLargest ? Larger(x, y) : Smaller(x, y);
  }
  static float Finish(Vec x) {
    if (!hn::AllFalse(kTag, hn::IsNaN(x))) {
      return std::numeric_limits<float>::quiet_NaN();
    }
    return kLargest ? hn::ReduceMax(kTag, x) : hn::ReduceMin(kTag, x);
  }
};

// Combines `term(index, part)` over a row, in four chains to hide latency.
template <typename Rule, typename Term>
HWY_INLINE HWY_FLATTEN float Fold(int64_t size, const Term& term) {
  const Vec identity = Splat(Rule::kIdentity);
  std::array<Vec, 4> totals = {identity, identity, identity, identity};
  int64_t i = 0;
  for (; i + 4 * kLanes <= size; i += 4 * kLanes) {
#pragma GCC unroll 4
    for (int j = 0; j < 4; ++j) {
      totals[j] = Rule::Combine(totals[j], term(i + j * kLanes, Whole()));
    }
  }
  Vec total = Rule::Combine(Rule::Combine(totals[0], totals[1]),
                            Rule::Combine(totals[2], totals[3]));
  ForEachVector(size - i, [&](int64_t j, auto part) HWY_ATTR {
    total = Rule::Combine(total, part.Keep(term(i + j, part), identity));
  });
  return Rule::Finish(total);
}

template <bool kProducts, typename Part>
HWY_INLINE Vec TermAt(const float* x, const float* z, int64_t i, Part part) {
  return kProducts ? part.Load(x + i) * part.Load(z + i) : part.Load(x + i);
}

template <typename Rule, bool kProducts>
float ReduceTerms(const float* x, const float* z, int64_t size) {
  return Fold<Rule>(size, [=](int64_t i, auto part) HWY_ATTR {
    return TermAt<kProducts>(x, z, i, part);
  });
}

template <typename Rule>
float ReduceRow(const float* x, int64_t size) {
  return ReduceTerms<Rule, false>(x, nullptr, size);
}

// Reads a few rows at a time from start to end, which memory streams well.
template <typename Rule, bool kProducts>
void ReduceColumns(const float* x, const float* z, int64_t stride, int64_t rows,
                   int64_t columns, float* out) {
  constexpr int64_t kRowsAtOnce = kProducts ? 4 : 8;
  for (int64_t first = 0; first < rows; first += kRowsAtOnce) {
    const int64_t end = std::min(rows, first + kRowsAtOnce);
    ForEachVector(columns, [=](int64_t i, auto part) HWY_ATTR {
      Vec total = TermAt<kProducts>(x, z, first * stride + i, part);
      for (int64_t row = first + 1; row < end; ++row) {
        total = Rule::Combine(total,
                              TermAt<kProducts>(x, z, row * stride + i, part));
      }
      if (first > 0) total = Rule::Combine(total, part.Load(out + i));
      part.Store(total, out + i);
    });
  }
}

template <typename Rule, bool kProducts = false>
Reducer ReducerFor() {
  return {ReduceTerms<Rule, kProducts>, ReduceColumns<Rule, kProducts>};
}

constexpr int64_t kRowsOfATerm = 4;

void Centre(const float* x, const float* means, float* centred, RowBlock block,
            float* squares) {
  for (int64_t first = 0; first < block.rows; first += kRowsOfATerm) {
    const int64_t end = std::min(block.rows, first + kRowsOfATerm);
    ForEachVector(block.size, [=](int64_t i, auto part) HWY_ATTR {
      const Vec mean = part.Load(means + i);
      Vec term = Zero();
      for (int64_t at = first * block.stride + i; at < end * block.stride;
           at += block.stride) {
        const Vec rest = part.Load(x + at) - mean;
        part.Store(rest, centred + at);
        term = hn::MulAdd(rest, rest, term);
      }
      part.Store(first > 0 ? term + part.Load(squares + i) : term, squares + i);
    });
  }
}

void SumsAndProducts(const float* x, const float* z, RowBlock block,
                     float* sums, float* products) {
  for (int64_t first = 0; first < block.rows; first += kRowsOfATerm) {
    const int64_t end = std::min(block.rows, first + kRowsOfATerm);
    ForEachVector(block.size, [=](int64_t i, auto part) HWY_ATTR {
      Vec sum = Zero();
      Vec product = Zero();
      for (int64_t at = first * block.stride + i; at < end * block.stride;
           at += block.stride) {
        const Vec value = part.Load(x + at);
        sum += value;
        product = hn::MulAdd(value, part.Load(z + at), product);
      }
      if (first > 0) {
        sum += part.Load(sums + i);
        product += part.Load(products + i);
      }
      part.Store(sum, sums + i);
      part.Store(product, products + i);
    });
  }
}

// Writes y = exp(x - shift). That leaves memory idle, so it can fetch the row
// that follows.
template <bool kFetches = false>
void Exponentiate(const float* x, float shift, float* y, int64_t size) {
  MapVectors(
      size,
      [=](int64_t i, auto part) HWY_ATTR {
        if constexpr (kFetches) hwy::Prefetch(x + size + i);
        return ExpOfNegative(part.Load(x + i) - Splat(shift));
      },
      [=](int64_t i, auto part, Vec power)
          HWY_ATTR { part.Store(power, y + i); });
}

float LogSumOfExp(const float* x, float shift, int64_t size) {
  return std::log(Fold<SumOf>(size, [=](int64_t i, auto part) HWY_ATTR {
    return ExpOfNegative(part.Load(x + i) - Splat(shift));
  }));
}

// Reading back a partial store would stall, so such a row stays in registers.
constexpr int64_t kShortVectors = 4;
constexpr int64_t kShortRow = kShortVectors * kLanes;

// Stores `finish(index, softmax)`, and returns the sum of the exponentials.
template <typename Finish>
HWY_INLINE HWY_FLATTEN float ShortSoftmax(const float* x, float largest,
                                          float* y, int64_t size,
                                          const Finish& finish) {
  std::array<Vec, kShortVectors> powers;
  Vec sum = Zero();
#pragma GCC unroll 4
  for (int64_t j = 0; j < kShortVectors; ++j) {
    powers[j] = Zero();
    if (j * kLanes >= size) continue;
    const Partial part{std::min(size - j * kLanes, kLanes)};
    const Vec shifted = part.Load(x + j * kLanes) - Splat(largest);
    sum += powers[j] = part.Keep(ExpOfNegative(shifted), Zero());
  }
  sum = hn::SumOfLanes(kTag, sum);
#pragma GCC unroll 4
  for (int64_t j = 0; j < kShortVectors; ++j) {
    if (j * kLanes >= size) continue;
    const Partial part{std::min(size - j * kLanes, kLanes)};
    part.Store(finish(j * kLanes, powers[j] / sum), y + j * kLanes);
  }
  return hn::GetLane(sum);
}

void Scale(float* y, float factor, int64_t size) {
  ForEachVector(size, [=](int64_t i, auto part) HWY_ATTR {
    part.Store(part.Load(y + i) * Splat(factor), y + i);
  });
}

void Softmax(const float* x, float* y, int64_t size) {
  const float largest = ReduceRow<QuickMaxOf>(x, size);
  if (size <= kShortRow) {
    ShortSoftmax(x, largest, y, size,
                 [](int64_t, Vec p) HWY_ATTR { return p; });
    return;
  }
  Exponentiate(x, largest, y, size);
  Scale(y, 1 / ReduceRow<SumOf>(y, size), size);
}

void SoftmaxGrad(const float* y, const float* dy, float* dx, int64_t size) {
  const float mean = ReduceTerms<SumOf, true>(y, dy, size);
  ForEachVector(size, [=](int64_t i, auto part) HWY_ATTR {
    part.Store(part.Load(y + i) * (part.Load(dy + i) - Splat(mean)), dx + i);
  });
}

void LogSoftmax(const float* x, float* y, int64_t size) {
  const float largest = ReduceRow<QuickMaxOf>(x, size);
  const float log_sum = LogSumOfExp(x, largest, size);
  ForEachVector(size, [=](int64_t i, auto part) HWY_ATTR {
    part.Store(part.Load(x + i) - Splat(largest) - Splat(log_sum), y + i);
  });
}

float CrossEntropy(const float* x, int64_t label, int64_t size) {
  const float largest = ReduceRow<QuickMaxOf>(x, size);
  return LogSumOfExp(x, largest, size) - (x[label] - largest);
}

void CrossEntropyGrad(const float* x, int64_t label, float dloss, float* dx,
                      int64_t size, float* loss) {
  const float largest = ReduceRow<QuickMaxOf>(x, size);
  const float labelled = x[label] - largest;
  if (size <= kShortRow) {
    const float sum =
        ShortSoftmax(x, largest, dx, size, [=](int64_t i, Vec p) HWY_ATTR {
          const auto is_label =
              hn::Iota(kTag, 0) == Splat(static_cast<float>(label - i));
          return (p - hn::IfThenElseZero(is_label, Splat(1))) * Splat(dloss);
        });
    if (loss != nullptr) *loss = std::log(sum) - labelled;
    return;
  }
  Exponentiate</*kFetches=*/true>(x, largest, dx, size);
  const float sum = ReduceRow<SumOf>(dx, size);
  if (loss != nullptr) *loss = std::log(sum) - labelled;
  const float at_label = (dx[label] / sum - 1) * dloss;
  Scale(dx, dloss / sum, size);
  dx[label] = at_label;
}

Moments LayerNorm(const float* x, const float* scale, const float* bias,
                  float epsilon, float* y, int64_t size) {
  const auto count = static_cast<float>(size);
  const float mean = ReduceRow<SumOf>(x, size) / count;
  const float squares = Fold<SumOf>(size, [=](int64_t i, auto part) HWY_ATTR {
    const Vec centred = part.Load(x + i) - Splat(mean);
    return centred * centred;
  });
  const float inverse = 1 / std::sqrt(squares / count + epsilon);
  ForEachVector(size, [=](int64_t i, auto part) HWY_ATTR {
    const Vec normal = (part.Load(x + i) - Splat(mean)) * Splat(inverse);
    part.Store(hn::MulAdd(normal, part.Load(scale + i), part.Load(bias + i)),
               y + i);
  });
  return {mean, inverse};
}

// With n for the normalised x and g = dy * scale,
// dx = (g - mean(g) - n * mean(g * n)) / deviation.
void LayerNormGrad(const float* x, const float* scale, Moments moments,
                   const float* dy, float* dx, float* dscale, float* dbias,
                   int64_t size) {
  const Vec mean = Splat(moments.mean);
  const Vec inverse = Splat(moments.inverse_deviation);
  Vec g_sum = Zero();
  Vec gn_sum = Zero();
  ForEachVector(size, [&](int64_t i, auto part) HWY_ATTR {
    const Vec n = part.Keep((part.Load(x + i) - mean) * inverse, Zero());
    const Vec gradient = part.Load(dy + i);
    const Vec g = gradient * part.Load(scale + i);
    g_sum += g;
    gn_sum = hn::MulAdd(g, n, gn_sum);
    part.Store(hn::MulAdd(gradient, n, part.Load(dscale + i)), dscale + i);
    part.Store(gradient + part.Load(dbias + i), dbias + i);
  });
  const Vec count = Splat(static_cast<float>(size));
  const Vec g_mean = hn::SumOfLanes(kTag, g_sum) / count;
  const Vec gn_mean = hn::SumOfLanes(kTag, gn_sum) / count;
  ForEachVector(size, [=](int64_t i, auto part) HWY_ATTR {
    const Vec n = (part.Load(x + i) - mean) * inverse;
    const Vec centred =
        hn::MulSub(part.Load(dy + i), part.Load(scale + i), g_mean);
    part.Store(hn::NegMulAdd(n, gn_mean, centred) * inverse, dx + i);
  });
}

float InverseRms(const float* x, float epsilon, int64_t size) {
  const float squares = Fold<SumOf>(size, [=](int64_t i, auto part) HWY_ATTR {
    const Vec element = part.Load(x + i);
    return element * element;
  });
  return 1 / std::sqrt(squares / static_cast<float>(size) + epsilon);
}

void RmsNorm(const float* x, const float* scale, float epsilon, float* y,
             int64_t size) {
  const float inverse = InverseRms(x, epsilon, size);
  ForEachVector(size, [=](int64_t i, auto part) HWY_ATTR {
    hwy::Prefetch(x + size + i);  // Or reading and writing would take turns.
    part.Store(part.Load(x + i) * Splat(inverse) * part.Load(scale + i), y + i);
  });
}

// As above, without the means that centring brings.
void RmsNormGrad(const float* x, const float* scale, float epsilon,
                 const float* dy, float* dx, int64_t size) {
  const float inverse = InverseRms(x, epsilon, size);
  const float along = Fold<SumOf>(size,
                                  [=](int64_t i, auto part) HWY_ATTR {
                                    return part.Load(dy + i) *
                                           part.Load(scale + i) *
                                           (part.Load(x + i) * Splat(inverse));
                                  }) /
                      static_cast<float>(size);
  ForEachVector(size, [=](int64_t i, auto part) HWY_ATTR {
    const Vec n = part.Load(x + i) * Splat(inverse);
    const Vec g = part.Load(dy + i) * part.Load(scale + i);
    part.Store(hn::NegMulAdd(n, Splat(along), g) * Splat(inverse), dx + i);
  });
}

void Rotate(const float* x, const float* cosines, const float* sines,
            bool transposed, float* y, int64_t size) {
  const int64_t half = size / 2;
  const float* of_v = transposed ? sines + half : sines;
  const float* of_u = transposed ? sines : sines + half;
  ForEachVector(half, [=](int64_t i, auto part) HWY_ATTR {
    const Vec sign = Splat(transposed ? -1 : 1);
    const Vec u = part.Load(x + i);
    const Vec v = part.Load(x + half + i);
    part.Store(hn::NegMulAdd(v * sign, part.Load(of_v + i),
                             u * part.Load(cosines + i)),
               y + i);
    part.Store(hn::MulAdd(u * sign, part.Load(of_u + i),
                          v * part.Load(cosines + half + i)),
               y + half + i);
  });
}

void Random(host::RandomStream stream, int64_t first, float* y, int64_t size) {
  stream.Fill(first, size, y);
}

void Dropout(host::RandomStream stream, int64_t first, double ratio,
             const float* x, float* y, int64_t size) {
  constexpr int64_t kRun = 1024;
  const Vec threshold = Splat(static_cast<float>(ratio));
  const Vec factor = Splat(static_cast<float>(1 / (1 - ratio)));
  std::array<float, kRun> draws;
  for (int64_t start = 0; start < size; start += kRun) {
    const int64_t count = std::min(kRun, size - start);
    stream.Fill(first + start, count, draws.data());
    ForEachVector(count, [&](int64_t i, auto part) HWY_ATTR {
      part.Store(hn::IfThenElseZero(part.Load(draws.data() + i) >= threshold,
                                    part.Load(x + start + i) * factor),
                 y + start + i);
    });
  }
}

}  // namespace

RowRoutines MakeRowRoutines() {
  return {.sum = ReducerFor<SumOf>(),
          .sum_of_products = ReducerFor<SumOf, true>(),
          .max = ReducerFor<ExtremeOf<true>>(),
          .min = ReducerFor<ExtremeOf<false>>(),
          .centre = Centre,
          .sums_and_products = SumsAndProducts,
          .softmax = Softmax,
          .softmax_grad = SoftmaxGrad,
          .log_softmax = LogSoftmax,
          .exponentiate = Exponentiate,
          .cross_entropy = CrossEntropy,
          .cross_entropy_grad = CrossEntropyGrad,
          .layer_norm = LayerNorm,
          .layer_norm_grad = LayerNormGrad,
          .rms_norm = RmsNorm,
          .rms_norm_grad = RmsNormGrad,
          .rotate = Rotate,
          .random = Random,
          .dropout = Dropout};
}

}  // namespace benday::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace benday::cpu {

HWY_EXPORT(MakeRowRoutines);

RowRoutines GetRowRoutines() { return HWY_DYNAMIC_DISPATCH(MakeRowRoutines)(); }

}  // namespace benday::cpu
#endif
