#include "core/base/internal/storage_type.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>

namespace benday {
namespace {

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr int kSignBit = 0x80;

// An 8-bit float with a sign. Codes are those of magnitudes.
struct Format {
  int mantissa_bits;
  int bias;
  int largest;   // The code of the largest finite value.
  int overflow;  // The code for anything larger.
  int nan;

  // If not, its code is the only NaN.
  bool has_negative_zero() const { return nan != kSignBit; }
};

Format FormatOf(DType dtype) {
  if (dtype == DType::kF8E4M3FN) return {3, 7, 0x7E, 0x7F, 0x7F};
  if (dtype == DType::kF8E4M3FNUZ) return {3, 8, 0x7F, kSignBit, kSignBit};
  if (dtype == DType::kF8E5M2) return {2, 15, 0x7B, 0x7C, 0x7E};
  return {2, 16, 0x7F, kSignBit, kSignBit};
}

double Magnitude(const Format& format, int code) {
  if (code > format.largest) {
    const bool infinite = code == format.overflow && code != format.nan;
    return infinite ? std::numeric_limits<double>::infinity() : kNan;
  }
  const int binade = std::max((code >> format.mantissa_bits) - 1, 0);
  return std::ldexp(code - (binade << format.mantissa_bits),
                    binade + 1 - format.bias - format.mantissa_bits);
}

// Codes count the values in order, so rounding up carries into the exponent.
int CodeOf(const Format& format, double magnitude) {
  if (std::isnan(magnitude)) return format.nan;
  if (std::isinf(magnitude)) return format.overflow;
  const int lowest = 1 - format.bias;
  const int exponent = std::max(std::ilogb(magnitude), lowest);
  const double units =
      std::nearbyint(std::ldexp(magnitude, format.mantissa_bits - exponent));
  const int code =
      ((exponent - lowest) << format.mantissa_bits) + static_cast<int>(units);
  return code > format.largest ? format.overflow : code;
}

// It has neither infinities nor NaN.
constexpr Format kFloat4 = {1, 1, 7, 7, 7};
constexpr int kFloat4Sign = 8;

constexpr int kE8M0Bias = 127;
constexpr int kE8M0Nan = 0xFF;

int PowerOfTwoCode(double value) {
  if (!std::isfinite(value) || value <= 0) return kE8M0Nan;
  int exponent = 0;
  const double fraction = std::frexp(value, &exponent);
  const int code = exponent + kE8M0Bias - (fraction < 0.75 ? 1 : 0);
  return code >= 0 && code < kE8M0Nan ? code : kE8M0Nan;
}

}  // namespace

double DecodeStored(DType dtype, uint8_t bits) {
  if (IsNarrowInteger(dtype)) {
    const int top = 1 << (BitWidth(dtype) - 1);
    const bool is_signed = dtype == DType::kI4 || dtype == DType::kI2;
    return (bits & (top - 1)) + ((is_signed ? -1 : 1) * (bits & top));
  }
  if (dtype == DType::kF4E2M1) {
    const double magnitude = Magnitude(kFloat4, bits & (kFloat4Sign - 1));
    return (bits & kFloat4Sign) != 0 ? -magnitude : magnitude;
  }
  if (dtype == DType::kF8E8M0) {
    return bits == kE8M0Nan ? kNan : std::ldexp(1, bits - kE8M0Bias);
  }
  const Format format = FormatOf(dtype);
  if (bits == format.nan) return kNan;
  const double magnitude = Magnitude(format, bits & ~kSignBit);
  return bits >= kSignBit ? -magnitude : magnitude;
}

uint8_t EncodeNarrowFloat(DType dtype, double value) {
  if (dtype == DType::kF4E2M1) {
    // ONNX's own tests want a zero for NaN, whatever its documentation says.
    if (std::isnan(value)) return kFloat4Sign;
    return CodeOf(kFloat4, std::abs(value)) |
           (std::signbit(value) ? kFloat4Sign : 0);
  }
  if (dtype == DType::kF8E8M0) return PowerOfTwoCode(value);
  const Format format = FormatOf(dtype);
  const int code = CodeOf(format, std::abs(value));
  const bool negative =
      std::signbit(value) && (code != 0 || format.has_negative_zero());
  return negative ? code | kSignBit : code;
}

}  // namespace benday
