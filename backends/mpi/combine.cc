#include "backends/mpi/combine.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <type_traits>

#include "core/base/tensor.h"

namespace benday::mpi {
namespace {

constexpr int64_t kBlock = 1024;

template <typename Wide, typename Operation>
void CombineBy(Operation operation, DType dtype,
               absl::Span<const void* const> terms, int64_t count,
               void* result) {
  constexpr DType kWide = DTypeOf<Wide>();
  const int64_t width = ByteWidth(dtype);
  std::array<Wide, kBlock> total;
  std::array<Wide, kBlock> widened;
  for (int64_t first = 0; first < count; first += kBlock) {
    const int64_t size = std::min(kBlock, count - first);
    const auto load = [&](const void* term) -> const Wide* {
      term = static_cast<const std::byte*>(term) + first * width;
      if (dtype == kWide) return static_cast<const Wide*>(term);
      CastElements(dtype, term, kWide, widened.data(), size);
      return widened.data();
    };
    std::copy_n(load(terms[0]), size, total.begin());
    for (const void* term : terms.subspan(1)) {
      const Wide* values = load(term);
      for (int64_t i = 0; i < size; ++i) {
        total[i] = operation(total[i], values[i]);
      }
    }
    void* to = static_cast<std::byte*>(result) + first * width;
    if (dtype == kWide) {
      std::memcpy(to, total.data(), size * width);
    } else {
      CastElements(kWide, total.data(), dtype, to, size);
    }
  }
}

// Integers wrap, and NaN wins, as in the IR.
template <typename Wide>
void CombineAs(Exchange::Combine how, DType dtype,
               absl::Span<const void* const> terms, int64_t count,
               void* result) {
  using Ring = std::conditional_t<std::is_integral_v<Wide>, uint64_t, Wide>;
  const auto by = [&](auto operation) {
    CombineBy<Wide>(operation, dtype, terms, count, result);
  };
  switch (how) {
    case Exchange::Combine::kAdd:
      return by(std::plus<Ring>());
    case Exchange::Combine::kMul:
      return by(std::multiplies<Ring>());
    case Exchange::Combine::kMax:
      return by([](Wide a, Wide b) { return a > b || std::isnan(a) ? a : b; });
    case Exchange::Combine::kMin:
      return by([](Wide a, Wide b) { return a < b || std::isnan(a) ? a : b; });
  }
}

}  // namespace

void Combine(Exchange::Combine how, DType dtype,
             absl::Span<const void* const> terms, int64_t count, void* result) {
  if (dtype == DType::kF64) {
    CombineAs<double>(how, dtype, terms, count, result);
  } else if (IsFloat(dtype)) {
    CombineAs<float>(how, dtype, terms, count, result);
  } else if (IsUnsigned(dtype)) {
    CombineAs<uint64_t>(how, dtype, terms, count, result);
  } else {
    CombineAs<int64_t>(how, dtype, terms, count, result);
  }
}

}  // namespace benday::mpi
