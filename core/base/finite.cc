#include "core/base/finite.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <iterator>

#include "core/base/tensor.h"

namespace benday {

bool AllFinite(const TensorType& type, const void* elements) {
  if (!IsFloat(type.dtype)) return true;
  std::array<double, 1024> block;
  const int64_t size = type.size();
  for (int64_t first = 0; first < size; first += std::ssize(block)) {
    const int64_t count = std::min(std::ssize(block), size - first);
    CastElements(
        type.dtype,
        static_cast<const char*>(elements) + first * ByteWidth(type.dtype),
        DType::kF64, block.data(), count);
    if (!std::all_of(block.begin(), block.begin() + count,
                     [](double x) { return std::isfinite(x); })) {
      return false;
    }
  }
  return true;
}

}  // namespace benday
