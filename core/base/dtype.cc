#include "core/base/dtype.h"

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

namespace benday {
namespace {

struct Description {
  DType dtype;
  std::string_view name;
  std::string_view long_name;
  int onnx_code;
  int bits;
};

// In the order of the enumerators.
constexpr std::array<Description, 24> kDescriptions = {{
    {DType::kBool, "bool", "bool", 9, 8},
    {DType::kI8, "i8", "int8", 3, 8},
    {DType::kI16, "i16", "int16", 5, 16},
    {DType::kI32, "i32", "int32", 6, 32},
    {DType::kI64, "i64", "int64", 7, 64},
    {DType::kU8, "u8", "uint8", 2, 8},
    {DType::kU16, "u16", "uint16", 4, 16},
    {DType::kU32, "u32", "uint32", 12, 32},
    {DType::kU64, "u64", "uint64", 13, 64},
    {DType::kF16, "f16", "float16", 10, 16},
    {DType::kBF16, "bf16", "bfloat16", 16, 16},
    {DType::kF32, "f32", "float32", 1, 32},
    {DType::kF64, "f64", "float64", 11, 64},
    {DType::kF8E4M3FN, "f8e4m3fn", "float8_e4m3fn", 17, 8},
    {DType::kF8E4M3FNUZ, "f8e4m3fnuz", "float8_e4m3fnuz", 18, 8},
    {DType::kF8E5M2, "f8e5m2", "float8_e5m2", 19, 8},
    {DType::kF8E5M2FNUZ, "f8e5m2fnuz", "float8_e5m2fnuz", 20, 8},
    {DType::kF8E8M0, "f8e8m0", "float8_e8m0fnu", 24, 8},
    {DType::kF4E2M1, "f4e2m1", "float4_e2m1fn", 23, 4},
    {DType::kI4, "i4", "int4", 22, 4},
    {DType::kU4, "u4", "uint4", 21, 4},
    {DType::kI2, "i2", "int2", 26, 2},
    {DType::kU2, "u2", "uint2", 25, 2},
    {DType::kString, "string", "string", 8, 64},
}};

const Description& Describe(DType dtype) {
  return kDescriptions[static_cast<int>(dtype)];
}

}  // namespace

int64_t ByteWidth(DType dtype) { return (BitWidth(dtype) + 7) / 8; }

int BitWidth(DType dtype) { return Describe(dtype).bits; }

bool IsFloat(DType dtype) {
  return dtype >= DType::kF16 && dtype <= DType::kF64;
}

bool IsInteger(DType dtype) {
  return dtype >= DType::kI8 && dtype <= DType::kU64;
}

bool IsUnsigned(DType dtype) {
  return dtype >= DType::kU8 && dtype <= DType::kU64;
}

bool IsStorageOnly(DType dtype) {
  return dtype > DType::kF64 && dtype <= DType::kU2;
}

bool IsNarrowInteger(DType dtype) {
  return dtype >= DType::kI4 && dtype <= DType::kU2;
}

std::string_view DTypeName(DType dtype) { return Describe(dtype).name; }

std::string_view LongDTypeName(DType dtype) {
  return Describe(dtype).long_name;
}

std::optional<DType> DTypeFromName(std::string_view name) {
  for (const Description& description : kDescriptions) {
    if (description.name == name) return description.dtype;
  }
  return std::nullopt;
}

std::optional<DType> DTypeFromLongName(std::string_view name) {
  for (const Description& description : kDescriptions) {
    if (description.long_name == name) return description.dtype;
  }
  return std::nullopt;
}

std::optional<DType> DTypeFromOnnx(int64_t code) {
  for (const Description& description : kDescriptions) {
    if (description.onnx_code == code) return description.dtype;
  }
  return std::nullopt;
}

int OnnxCode(DType dtype) { return Describe(dtype).onnx_code; }

}  // namespace benday
