#include "backends/cpu/simd/lanewise.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <numbers>
#include <span>
#include <type_traits>

#include "backends/cpu/simd/targets.h"
#include "core/base/dtype.h"
#include "core/base/tensor.h"
#include "ops/composites/vocabulary.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/lanewise.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
// Must follow foreach_target.h.
#include "backends/cpu/simd/math-inl.h"
#include "backends/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace benday::cpu::HWY_NAMESPACE {
namespace {

// The LaneFunction for a function of one, two or three vectors.
template <auto kFormula>
void Map(const float* x, const float* y, const float* z, float* out,
         int64_t count) {
  const auto compute = [=](int64_t i, auto part) HWY_ATTR {
    if constexpr (std::is_invocable_v<decltype(kFormula), Vec>) {
      return kFormula(part.Load(x + i));
    } else if constexpr (std::is_invocable_v<decltype(kFormula), Vec, Vec>) {
      return kFormula(part.Load(x + i), part.Load(y + i));
    } else {
      return kFormula(part.Load(x + i), part.Load(y + i), part.Load(z + i));
    }
  };
  MapVectors(count, compute, [=](int64_t i, auto part, Vec result) HWY_ATTR {
    part.Store(result, out + i);
  });
}

// The C library takes the angles that are too large for Highway's reduction.
template <Vec (*kFormula)(Vec), float (*kFunction)(float)>
void MapAngles(const float* x, const float* /*y*/, const float* /*z*/,
               float* out, int64_t count) {
  constexpr float kLargest = 1000;
  ForEachVector(count, [=](int64_t i, auto part) HWY_ATTR {
    const Vec angles = part.Load(x + i);
    const auto is_small = hn::Abs(angles) <= Splat(kLargest);
    part.Store(hn::IfThenElse(is_small, kFormula(angles), angles), out + i);
    if (hn::AllTrue(kTag, is_small)) return;
    for (float& y : std::span(out + i, part.count)) {
      if (std::abs(y) > kLargest) y = kFunction(y);
    }
  });
}

// For the rarer functions, which the C library gets right for every argument.
template <float (*kFunction)(float, float)>
void MapScalars(const float* x, const float* y, const float* /*z*/, float* out,
                int64_t count) {
  std::transform(x, x + count, y, out, kFunction);
}

Vec FromMask(hn::Mask<Tag> mask) { return hn::IfThenElseZero(mask, Splat(1)); }

Vec Same(Vec x) { return x; }
Vec Negated(Vec x) { return hn::Neg(x); }
Vec Magnitude(Vec x) { return hn::Abs(x); }
Vec SquareRoot(Vec x) { return hn::Sqrt(x); }
// On SSE2, Highway would drop the sign of a zero.
Vec RoundedDown(Vec x) { return hn::CopySign(hn::Floor(x), x); }
Vec Rounded(Vec x) { return hn::CopySign(hn::Round(x), x); }
Vec Sine(Vec x) { return hn::Sin(kTag, x); }
Vec Cosine(Vec x) { return hn::Cos(kTag, x); }
Vec Sum(Vec x, Vec y) { return x + y; }
Vec Difference(Vec x, Vec y) { return x - y; }
Vec Times(Vec x, Vec y) { return x * y; }
Vec Quotient(Vec x, Vec y) { return x / y; }
Vec IsZero(Vec x) { return FromMask(x == Zero()); }
Vec IsNonzero(Vec x) { return hn::IfThenZeroElse(x == Zero(), Splat(1)); }
Vec IsEqual(Vec x, Vec y) { return FromMask(x == y); }
Vec IsLess(Vec x, Vec y) { return FromMask(x < y); }
Vec IsAtMost(Vec x, Vec y) { return FromMask(x <= y); }
Vec Both(Vec x, Vec y) { return hn::And(x, y); }
Vec Either(Vec x, Vec y) { return hn::Or(x, y); }
Vec Differ(Vec x, Vec y) { return hn::Xor(x, y); }

Vec TimesPlus(Vec x, Vec y, Vec z) {
  Vec product = x * y;
  asm("" : "+v"(product.raw));  // Or the compiler would leave out its rounding.
  return product + z;
}

Vec Sign(Vec x) {
  return hn::IfThenElse(hn::Abs(x) > Zero(), hn::CopySignToAbs(Splat(1), x), x);
}

Vec Select(Vec condition, Vec if_true, Vec if_false) {
  return hn::IfThenElse(condition == Zero(), if_false, if_true);
}

Vec Relu(Vec x) { return hn::IfThenZeroElse(x < Zero(), x); }
Vec ReluGrad(Vec y, Vec dy) { return hn::IfThenElseZero(y > Zero(), dy); }

Vec Gelu(Vec x) { return x * NormalAt(x).cumulative; }

Vec GeluGrad(Vec x, Vec dy) {
  const Normal normal = NormalAt(x);
  return dy * hn::MulAdd(x, normal.density, normal.cumulative);
}

// The approximation by tanh is x sigmoid(kLinear x + kCubic x^3).
constexpr auto kLinear =
    static_cast<float>(2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi);
constexpr float kCubic = 0.044715F * kLinear;

Vec TanhGeluGate(Vec x) {
  return Sigmoid(x * Polynomial(x * x, kCubic, kLinear));
}

Vec TanhGelu(Vec x) { return x * TanhGeluGate(x); }

Vec TanhGeluGrad(Vec x, Vec dy) {
  const Vec gate = TanhGeluGate(x);
  const Vec derivative = Polynomial(x * x, 3 * kCubic, kLinear);
  return dy * hn::MulAdd(x * gate * (Splat(1) - gate), derivative, gate);
}

template <auto kGelu, auto kGrad>
void MapWithDerivative(const float* x, float* y, float* derivative,
                       int64_t count) {
  using Both = std::array<Vec, 2>;
  MapVectors(
      count,
      [=](int64_t i, auto part) HWY_ATTR {
        const Vec value = part.Load(x + i);
        return Both{kGelu(value), kGrad(value, Splat(1))};
      },
      [=](int64_t i, auto part, Both both) HWY_ATTR {
        part.Store(both[0], y + i);
        part.Store(both[1], derivative + i);
      });
}

// The compiler finds what the two formulas have in common.
void GeluAndDerivative(const float* x, bool by_tanh, float* y,
                       float* derivative, int64_t count) {
  by_tanh ? MapWithDerivative<TanhGelu, TanhGeluGrad>(x, y, derivative, count)
          : MapWithDerivative<Gelu, GeluGrad>(x, y, derivative, count);
}

Vec Silu(Vec x) { return x * Sigmoid(x); }

Vec SiluGrad(Vec x, Vec dy) {
  const Vec open = Sigmoid(x);
  return dy * open * hn::MulAdd(x, Splat(1) - open, Splat(1));
}

Vec Gate(Vec x, Vec z) { return Silu(x) * z; }

void GateAndGrad(std::array<const float*, 3> operands,
                 std::array<float*, 3> results, int64_t count) {
  const auto& [gates, values, dy] = operands;
  // The sigmoids come first, since all the rest would not fit the registers.
  MapVectors(
      count,
      [=](int64_t i, auto part)
          HWY_ATTR { return Sigmoid(part.Load(gates + i)); },
      [=](int64_t i, auto part, Vec open) HWY_ATTR {
        const Vec x = part.Load(gates + i);
        const Vec z = part.Load(values + i);
        const Vec passed = part.Load(dy + i) * open;
        part.Store(passed * z * hn::MulAdd(x, Splat(1) - open, Splat(1)),
                   results[0] + i);
        part.Store(passed * x, results[1] + i);
        part.Store(x * open * z, results[2] + i);
      });
}

// Squares and cubes are most of the powers in models.
void Power(const float* x, const float* y, const float* z, float* out,
           int64_t count) {
  ForEachVector(count, [=](int64_t i, auto part) HWY_ATTR {
    const Vec base = part.Load(x + i);
    const Vec exponent = part.Load(y + i);
    const auto is_cube = exponent == Splat(3);
    if (hn::CountTrue(kTag, hn::Or(is_cube, exponent == Splat(2))) ==
        part.count) {
      part.Store(base * base * hn::IfThenElse(is_cube, base, Splat(1)),
                 out + i);
    } else {
      MapScalars<powf>(x + i, y + i, z, out + i, part.count);
    }
  });
}

void Fill(float value, float* out, int64_t count) {
  ForEachVector(count, [=](int64_t i, auto part)
                           HWY_ATTR { part.Store(Splat(value), out + i); });
}

template <typename T>
void WidenHalves(const void* from, float* to, int64_t count) {
  const hn::Rebind<T, Tag> halves;
  ForEachVector(count, [=](int64_t i, auto part) HWY_ATTR {
    const auto x =
        hn::LoadN(halves, static_cast<const T*>(from) + i, part.count);
    part.Store(hn::PromoteTo(kTag, x), to + i);
  });
}

template <typename T>
void NarrowToHalves(const float* from, void* to, int64_t count) {
  const hn::Rebind<T, Tag> halves;
  ForEachVector(count, [=](int64_t i, auto part) HWY_ATTR {
    hn::StoreN(hn::DemoteTo(halves, part.Load(from + i)), halves,
               static_cast<T*>(to) + i, part.count);
  });
}

// Highway's emulation of f16 does not cover infinities and NaN.
constexpr bool kConvertsF16 = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2;

void Widen(DType dtype, const void* from, float* to, int64_t count) {
  if (dtype == DType::kF32) {
    Map<Same>(static_cast<const float*>(from), nullptr, nullptr, to, count);
  } else if (dtype == DType::kBool) {
    const auto* bytes = static_cast<const uint8_t*>(from);
    for (int64_t i = 0; i < count; ++i) to[i] = bytes[i];
  } else if (dtype == DType::kBF16) {
    WidenHalves<hwy::bfloat16_t>(from, to, count);
  } else if (dtype == DType::kF16 && kConvertsF16) {
    WidenHalves<hwy::float16_t>(from, to, count);
  } else {
    CastElements(dtype, from, DType::kF32, to, count);
  }
}

void Narrow(const float* from, DType dtype, void* to, int64_t count) {
  if (dtype == DType::kF32) {
    Map<Same>(from, nullptr, nullptr, static_cast<float*>(to), count);
  } else if (dtype == DType::kBool) {
    auto* bytes = static_cast<uint8_t*>(to);
    for (int64_t i = 0; i < count; ++i) bytes[i] = from[i] != 0 ? 1 : 0;
  } else if (dtype == DType::kBF16) {
    NarrowToHalves<hwy::bfloat16_t>(from, to, count);
  } else if (dtype == DType::kF16 && kConvertsF16) {
    NarrowToHalves<hwy::float16_t>(from, to, count);
  } else {
    CastElements(DType::kF32, from, dtype, to, count);
  }
}

template <DType kDType>
void RoundToHalf(const float* x, const float* /*y*/, const float* /*z*/,
                 float* out, int64_t count) {
  constexpr int64_t kRun = 256;
  std::array<uint16_t, kRun> halves;
  for (int64_t i = 0; i < count; i += kRun) {
    Narrow(x + i, kDType, halves.data(), std::min(kRun, count - i));
    Widen(kDType, halves.data(), out + i, std::min(kRun, count - i));
  }
}

constexpr double kCheap = 0.15;
constexpr double kDear = 1;
constexpr double kScalar = 30;

constexpr LaneOp kOps[] = {
    {op::kNeg, Map<Negated>, kCheap},
    {op::kAbs, Map<Magnitude>, kCheap},
    {op::kSign, Map<Sign>, kCheap},
    {op::kExp, Map<Exp>, kDear},
    {op::kExpm1, Map<ExpMinusOne>, kDear},
    {op::kLog, Map<Log>, kDear},
    {op::kLog1p, Map<LogOfOnePlus>, kDear},
    {op::kSqrt, Map<SquareRoot>, kDear},
    {op::kTanh, Map<Tanh>, kDear},
    {op::kSigmoid, Map<Sigmoid>, kDear},
    {op::kErf, Map<Erf>, kDear},
    {op::kSin, MapAngles<Sine, sinf>, kDear},
    {op::kCos, MapAngles<Cosine, cosf>, kDear},
    {op::kFloor, Map<RoundedDown>, kCheap},
    {op::kRound, Map<Rounded>, kCheap},
    {op::kAtan2, MapScalars<atan2f>, kScalar},
    {op::kAdd, Map<Sum>, kCheap},
    {op::kSub, Map<Difference>, kCheap},
    {op::kMul, Map<Times>, kCheap},
    {op::kDiv, Map<Quotient>, kDear},
    {op::kRem, MapScalars<fmodf>, kScalar},
    {op::kPow, Power, kDear},
    {op::kMax, Map<Larger>, kCheap},
    {op::kMin, Map<Smaller>, kCheap},
    {op::kNot, Map<IsZero>, kCheap},
    {op::kAnd, Map<Both>, kCheap},
    {op::kOr, Map<Either>, kCheap},
    {op::kXor, Map<Differ>, kCheap},
    {op::kEqual, Map<IsEqual>, kCheap},
    {op::kLess, Map<IsLess>, kCheap},
    {op::kLessEqual, Map<IsAtMost>, kCheap},
    {op::kSelect, Map<Select>, kCheap},
    {op::kRelu, Map<Relu>, kCheap},
    {op::kReluGrad, Map<ReluGrad>, kCheap},
    {op::kGelu, Map<TanhGelu>, kDear, "tanh"},
    {op::kGelu, Map<Gelu>, kDear},
    {op::kGeluGrad, Map<TanhGeluGrad>, kDear, "tanh"},
    {op::kGeluGrad, Map<GeluGrad>, kDear},
    {op::kSilu, Map<Silu>, kDear},
    {op::kSiluGrad, Map<SiluGrad>, kDear},
    {op::kGate, Map<Gate>, kDear},
};

}  // namespace

LaneRoutines MakeLaneRoutines() {
  return {.ops = kOps,
          .copy = Map<Same>,
          .times_plus = Map<TimesPlus>,
          .round_to_bool = Map<IsNonzero>,
          .round_to_f16 = RoundToHalf<DType::kF16>,
          .round_to_bf16 = RoundToHalf<DType::kBF16>,
          .gelu_and_derivative = GeluAndDerivative,
          .gate_and_grad = GateAndGrad,
          .fill = Fill,
          .widen = Widen,
          .narrow = Narrow};
}

}  // namespace benday::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace benday::cpu {

HWY_EXPORT(MakeLaneRoutines);

LaneRoutines GetLaneRoutines() {
  return HWY_DYNAMIC_DISPATCH(MakeLaneRoutines)();
}

}  // namespace benday::cpu
#endif
