// Elementary functions on f32 vectors, within a few ulp and right for
// infinities and NaN. Each polynomial is a minimax fit over the range that its
// comment gives.

// Highway includes this once for each instruction set.
#if defined(BENDAY_BACKENDS_CPU_SIMD_MATH_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef BENDAY_BACKENDS_CPU_SIMD_MATH_INL_H_
#undef BENDAY_BACKENDS_CPU_SIMD_MATH_INL_H_
#else
#define BENDAY_BACKENDS_CPU_SIMD_MATH_INL_H_
#endif

#include <cstdint>
#include <limits>
#include <numbers>

#include "backends/cpu/simd/vector-inl.h"
#include "hwy/contrib/math/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace benday::cpu::HWY_NAMESPACE {

using IntTag = hn::RebindToSigned<Tag>;
using IntVec = hn::Vec<IntTag>;

// The coefficients start with the highest power's.
template <typename... Floats>
HWY_INLINE Vec Polynomial(Vec x, float first, Floats... rest) {
  Vec sum = Splat(first);
  ((sum = hn::MulAdd(sum, x, Splat(rest))), ...);
  return sum;
}

// Unlike the instructions, these keep a NaN in either operand.
HWY_INLINE Vec Larger(Vec x, Vec y) {
  return hn::IfThenElse(hn::Or(x > y, hn::IsNaN(x)), x, y);
}
HWY_INLINE Vec Smaller(Vec x, Vec y) {
  return hn::IfThenElse(hn::Or(x < y, hn::IsNaN(x)), x, y);
}

HWY_INLINE Vec AtMost(Vec x, float limit) {
  return hn::IfThenElse(x > Splat(limit), Splat(limit), x);
}

// exp(x) = (1 + excess) * 2^exponent, for |x| < 128.
struct ExpParts {
  Vec excess;
  IntVec exponent;
};

HWY_INLINE ExpParts SplitExp(Vec x) {
  // Adding this leaves the nearest integer in the lowest bits.
  const Vec shift = Splat(0x1.8p23F);
  const Vec shifted = hn::MulAdd(x, Splat(std::numbers::log2e_v<float>), shift);
  const Vec n = shifted - shift;
  // ln 2 in two parts, of which the first times n is exact.
  constexpr float kLn2High = 0x1.63p-1F;
  constexpr auto kLn2Low = static_cast<float>(std::numbers::ln2 - kLn2High);
  const Vec r =
      hn::NegMulAdd(n, Splat(kLn2Low), hn::NegMulAdd(n, Splat(kLn2High), x));
  // |r| <= ln(2) / 2. The terms go in pairs, which shortens the chain.
  const Vec square = r * r;
  const Vec high = hn::MulAdd(square, Splat(0.00138145173F),
                              Polynomial(r, 0.00836874172F, 0.0416683927F));
  const Vec low = Polynomial(r, 0.166665211F, 0.49999994F);
  return {hn::MulAdd(hn::MulAdd(high, square, low), square, r),
          hn::BitCast(IntTag(), shifted) - hn::BitCast(IntTag(), shift)};
}

HWY_INLINE Vec PowerOfTwo(IntVec exponent) {
  return hn::BitCast(kTag,
                     hn::ShiftLeft<23>(exponent + hn::Set(IntTag(), 127)));
}

// Lanes that underflow are kept out of the arithmetic, here and below, because
// some processors take a hundred cycles over them, and masks make many.
HWY_INLINE Vec Exp(Vec x) {
  const auto underflows = x < Splat(-104);
  const ExpParts parts =
      SplitExp(hn::IfThenZeroElse(underflows, AtMost(x, 89)));
  const IntVec half = hn::ShiftRight<1>(parts.exponent);
  const Vec power = hn::IfThenZeroElse(underflows, PowerOfTwo(half));
  return hn::MulAdd(parts.excess, power, power) *
         PowerOfTwo(parts.exponent - half);
}

// For x <= 0. Gives zero in place of results below 2e-38.
HWY_INLINE Vec ExpOfNegative(Vec x) {
  const auto underflows = x < Splat(-87);
  const ExpParts parts = SplitExp(hn::IfThenZeroElse(underflows, x));
  const Vec power = hn::IfThenZeroElse(underflows, PowerOfTwo(parts.exponent));
  return hn::MulAdd(parts.excess, power, power);
}

HWY_INLINE Vec Log(Vec x) {
  const Vec special = hn::IfThenElse(
      x == Zero(), Splat(-kInfinity),
      hn::IfThenElse(x < Zero(), Splat(std::numeric_limits<float>::quiet_NaN()),
                     x));
  return hn::IfThenElse(hn::And(x > Zero(), x < Splat(kInfinity)),
                        hn::Log(kTag, x), special);
}

HWY_INLINE Vec ExpMinusOne(Vec x) {
  const ExpParts parts = SplitExp(x);
  const Vec power = PowerOfTwo(parts.exponent);
  const Vec near = hn::MulAdd(parts.excess, power, power - Splat(1));
  return hn::CopySign(
      hn::IfThenElse(hn::Abs(x) < Splat(1), near, Exp(x) - Splat(1)), x);
}

// The quotient makes up for the rounding of the sum.
HWY_INLINE Vec LogOfOnePlus(Vec x) {
  const Vec sum = Splat(1) + x;
  return hn::IfThenElse(hn::Or(sum == Splat(1), sum == Splat(kInfinity)), x,
                        Log(sum) * (x / (sum - Splat(1))));
}

HWY_INLINE Vec Sigmoid(Vec x) {
  const Vec small = ExpOfNegative(hn::Or(x, hn::SignBit(kTag)));
  return hn::IfThenElse(x < Zero(), small, Splat(1)) / (Splat(1) + small);
}

HWY_INLINE Vec Tanh(Vec x) {
  const Vec size = hn::Abs(x);
  const Vec square = x * x;
  // |x| <= 0.625
  const Vec near =
      hn::MulAdd(Polynomial(square, -0.00570481457F, 0.0206389427F,
                            -0.0537396744F, 0.133314416F, -0.333332807F) *
                     square,
                 size, size);
  const Vec small = ExpOfNegative(size * Splat(-2));
  const Vec far = (Splat(1) - small) / (Splat(1) + small);
  return hn::CopySignToAbs(hn::IfThenElse(size < Splat(0.625F), near, far), x);
}

HWY_INLINE Vec Erf(Vec x) {
  const Vec size = hn::Abs(x);
  // |x| <= 1
  const Vec near = hn::MulAdd(
      Polynomial(x * x, 7.85366428e-05F, -0.000801013957F, 0.00518832216F,
                 -0.0268538091F, 0.112835854F, -0.37612626F, 0.128379166F),
      size, size);
  // log(erfc |x|) for 1 <= |x| <= 4, beyond which erf rounds to 1.
  const Vec log_complement = Polynomial(
      AtMost(size, 4) - Splat(1), 0.00018558072F, -0.00182619167F,
      0.00989093632F, -0.0415007211F, -0.84311831F, -2.6389668F, -1.84960556F);
  const Vec far = Splat(1) - ExpOfNegative(log_complement);
  return hn::CopySignToAbs(hn::IfThenElse(size < Splat(1), near, far), x);
}

// The standard normal distribution at x.
struct Normal {
  Vec density;
  Vec cumulative;
};

// One exponential serves both, and the lower tail keeps its relative accuracy,
// which 1 + erf would lose.
HWY_INLINE Normal NormalAt(Vec x) {
  constexpr auto kPeak =
      static_cast<float>(std::numbers::inv_sqrtpi / std::numbers::sqrt2);
  const Vec bell = ExpOfNegative(x * x * Splat(-0.5F));
  const Vec t = Splat(1) / hn::MulAdd(hn::Abs(x), Splat(0.25F), Splat(1));
  // |x| <= 13.3, beyond which `bell` is zero.
  const Vec tail =
      bell * t *
      Polynomial(t, -0.0161391422F, -0.0143967094F, 0.187314913F, -0.100681894F,
                 0.177293822F, 0.0621365719F, 0.105113767F, 0.0993586406F);
  return {bell * Splat(kPeak),
          hn::IfThenElse(x < Zero(), tail, Splat(1) - tail)};
}

}  // namespace benday::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
