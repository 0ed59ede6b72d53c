// Arithmetic for all element types in three *wide* ones: double, int64_t, and
// uint64_t (which also serves for bool and strings). A kernel loads its
// operands as the wide type, computes, and stores, which rounds floats once and
// wraps integers.

#ifndef BENDAY_BACKENDS_REFERENCE_WIDE_H_
#define BENDAY_BACKENDS_REFERENCE_WIDE_H_

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <type_traits>

#include "backends/host/strided.h"
#include "core/base/dtype.h"
#include "core/base/tensor.h"

namespace benday::reference {

// Calls `visit(T{})`, where T is the wide type for `dtype`.
template <typename Visitor>
decltype(auto) VisitWide(DType dtype, const Visitor& visit) {
  if (IsFloat(dtype) || IsStorageOnly(dtype)) return visit(double{});
  if (dtype == DType::kBool || dtype == DType::kString || IsUnsigned(dtype))
    return visit(uint64_t{});
  return visit(int64_t{});
}

// Convert `count` elements of a tensor, from element `first` on. Single
// numbers, of which an optimizer computes many, take a short way.
template <typename T>
void Load(DType dtype, const void* tensor, int64_t first, int64_t count,
          T* wide) {
  if (dtype == DTypeOf<T>() && count == 1) {
    *wide = static_cast<const T*>(tensor)[first];
    return;
  }
  CastElements(dtype, host::Advance(tensor, first * ByteWidth(dtype)),
               DTypeOf<T>(), wide, count);
}
template <typename T>
void Store(const T* wide, DType dtype, void* tensor, int64_t first,
           int64_t count) {
  if (dtype == DTypeOf<T>() && count == 1) {
    static_cast<T*>(tensor)[first] = *wide;
    return;
  }
  CastElements(DTypeOf<T>(), wide, dtype,
               host::Advance(tensor, first * ByteWidth(dtype)), count);
}

inline constexpr int64_t kBlockSize = 256;

template <typename T>
using Block = std::array<T, kBlockSize>;

// Loads at most a block of the elements that `map` picks out.
template <typename T>
void LoadBlock(DType dtype, const void* tensor, const host::Strided& map,
               int64_t first, int64_t count, Block<T>& wide) {
  if (map.is_dense()) return Load(dtype, tensor, first, count, wide.data());
  Block<uint64_t> raw;
  map.Read(ByteWidth(dtype), tensor, first, first + count, raw.data());
  Load(dtype, raw.data(), 0, count, wide.data());
}

// Signed overflow is undefined, so integers compute as unsigned ones.
template <typename T>
using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;

template <typename T>
T Add(T x, T y) {
  return static_cast<T>(Wrapping<T>(x) + Wrapping<T>(y));
}

template <typename T>
T Sub(T x, T y) {
  return static_cast<T>(Wrapping<T>(x) - Wrapping<T>(y));
}

template <typename T>
T Mul(T x, T y) {
  return static_cast<T>(Wrapping<T>(x) * Wrapping<T>(y));
}

template <typename T>
T Max(T x, T y) {
  return std::isnan(y) ? y : std::max(x, y);
}

template <typename T>
T Min(T x, T y) {
  return std::isnan(y) ? y : std::min(x, y);
}

// By the value of an attribute "combine".
template <typename T>
auto Combiner(std::string_view name) -> T (*)(T, T) {
  if (name == "add") return Add<T>;
  if (name == "mul") return Mul<T>;
  if (name == "max") return Max<T>;
  if (name == "min") return Min<T>;
  return [](T, T update) { return update; };
}

}  // namespace benday::reference

#endif  // BENDAY_BACKENDS_REFERENCE_WIDE_H_
