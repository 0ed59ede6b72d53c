// The element types of tensors.

#ifndef BENDAY_CORE_BASE_DTYPE_H_
#define BENDAY_CORE_BASE_DTYPE_H_

#include <cstdint>
#include <optional>
#include <string_view>
#include <type_traits>

namespace benday {

enum class DType : uint8_t {
  kBool,
  kI8,
  kI16,
  kI32,
  kI64,
  kU8,
  kU16,
  kU32,
  kU64,
  kF16,
  kBF16,
  kF32,
  kF64,

  // For storage only: they are cast and moved, but have no arithmetic. Each
  // element takes a byte in memory, of which a narrower one uses the low bits.
  kF8E4M3FN,
  kF8E4M3FNUZ,
  kF8E5M2,
  kF8E5M2FNUZ,
  kF8E8M0,
  kF4E2M1,
  kI4,
  kU4,
  kI2,
  kU2,

  kString,  // See string_elements.h.
};

using Half = _Float16;
using BFloat16 = __bf16;

int64_t ByteWidth(DType dtype);  // In memory.
int BitWidth(DType dtype);       // In a file, which packs narrow elements.
bool IsFloat(DType dtype);
bool IsInteger(DType dtype);  // Signed or not; bool is no integer.
bool IsUnsigned(DType dtype);
bool IsStorageOnly(DType dtype);    // Then it is none of the above.
bool IsNarrowInteger(DType dtype);  // Of 2 or 4 bits, and so storage-only.

// The short name that the text IR uses, such as "f32", and its inverse.
std::string_view DTypeName(DType dtype);
std::optional<DType> DTypeFromName(std::string_view name);

// NumPy's name, such as "float32", for messages to users, and its inverse.
std::string_view LongDTypeName(DType dtype);
std::optional<DType> DTypeFromLongName(std::string_view name);

// Conversions from and to the values of ONNX's TensorProto.DataType.
std::optional<DType> DTypeFromOnnx(int64_t code);
int OnnxCode(DType dtype);

// Calls `visit(T{})`, where T is the C++ type that holds `dtype`, or for a
// storage-only type or a string its bits.
template <typename Visitor>
decltype(auto) VisitDType(DType dtype, Visitor&& visit) {
  switch (dtype) {
    case DType::kBool:
      return visit(bool{});
    case DType::kI8:
      return visit(int8_t{});
    case DType::kI16:
      return visit(int16_t{});
    case DType::kI32:
      return visit(int32_t{});
    case DType::kI64:
      return visit(int64_t{});
    case DType::kU8:
    case DType::kF8E4M3FN:
    case DType::kF8E4M3FNUZ:
    case DType::kF8E5M2:
    case DType::kF8E5M2FNUZ:
    case DType::kF8E8M0:
    case DType::kF4E2M1:
    case DType::kI4:
    case DType::kU4:
    case DType::kI2:
    case DType::kU2:
      return visit(uint8_t{});
    case DType::kU16:
      return visit(uint16_t{});
    case DType::kU32:
      return visit(uint32_t{});
    case DType::kU64:
    case DType::kString:
      return visit(uint64_t{});
    case DType::kF16:
      return visit(Half{});
    case DType::kBF16:
      return visit(BFloat16{});
    case DType::kF32:
      return visit(float{});
    case DType::kF64:
      break;
  }
  return visit(double{});
}

template <typename T>
constexpr DType DTypeOf() {
  if (std::is_same_v<T, bool>) return DType::kBool;
  if (std::is_same_v<T, int8_t>) return DType::kI8;
  if (std::is_same_v<T, int16_t>) return DType::kI16;
  if (std::is_same_v<T, int32_t>) return DType::kI32;
  if (std::is_same_v<T, int64_t>) return DType::kI64;
  if (std::is_same_v<T, uint8_t>) return DType::kU8;
  if (std::is_same_v<T, uint16_t>) return DType::kU16;
  if (std::is_same_v<T, uint32_t>) return DType::kU32;
  if (std::is_same_v<T, uint64_t>) return DType::kU64;
  if (std::is_same_v<T, Half>) return DType::kF16;
  if (std::is_same_v<T, BFloat16>) return DType::kBF16;
  return std::is_same_v<T, float> ? DType::kF32 : DType::kF64;
}

}  // namespace benday

#endif  // BENDAY_CORE_BASE_DTYPE_H_
