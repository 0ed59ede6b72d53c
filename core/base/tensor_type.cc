#include "core/base/tensor_type.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"

namespace benday {

int64_t TensorType::size() const { return ElementCount(shape); }

absl::Status TensorType::Validate() const {
  constexpr int64_t kMaxElements = int64_t{1} << 44;
  if (rank() > kMaxRank) {
    return Invalid("a tensor has ", rank(), " axes, over the limit of ",
                   kMaxRank);
  }
  int64_t elements = 1;  // Empty axes count as 1, so that strides fit too.
  for (int64_t dim : shape) {
    if (dim < 0) {
      return Invalid("the shape ", ShapeToString(shape), " is negative");
    }
    if (dim > kMaxElements / elements) {
      return Invalid("the shape ", ShapeToString(shape), " is too large");
    }
    elements *= std::max<int64_t>(dim, 1);
  }
  return absl::OkStatus();
}

std::string TensorType::ToString() const {
  return absl::StrCat(DTypeName(dtype), ShapeToString(shape),
                      space == MemorySpace::kStreaming ? "@streaming" : "");
}

int64_t ElementCount(absl::Span<const int64_t> shape) {
  uint64_t count = 1;  // Unsigned, so that an unvalidated shape only wraps.
  for (int64_t dim : shape) count *= dim;
  return static_cast<int64_t>(count);
}

Ints RowMajorStrides(absl::Span<const int64_t> shape) {
  Ints strides(shape.size(), 1);
  for (int axis = static_cast<int>(shape.size()) - 1; axis > 0; --axis) {
    strides[axis - 1] = strides[axis] * shape[axis];
  }
  return strides;
}

std::optional<Shape> BroadcastShapes(const Shape& a, const Shape& b) {
  if (a.size() < b.size()) return BroadcastShapes(b, a);
  Shape result = a;
  for (size_t axis = 0; axis < b.size(); ++axis) {
    int64_t& dim = result[a.size() - b.size() + axis];
    if (dim == 1) {
      dim = b[axis];
    } else if (b[axis] != 1 && b[axis] != dim) {
      return std::nullopt;
    }
  }
  return result;
}

std::string ShapeToString(absl::Span<const int64_t> shape) {
  constexpr size_t kMaxShown = 64;  // A file may give any list as a shape.
  return absl::StrCat("[", absl::StrJoin(shape.subspan(0, kMaxShown), ","),
                      shape.size() > kMaxShown ? ",...]" : "]");
}

std::string BytesToString(int64_t bytes) {
  if (bytes < 1000) return absl::StrCat(bytes, " B");
  auto amount = static_cast<double>(bytes) / 1000;
  for (const char* unit : {"kB", "MB", "GB"}) {
    if (amount < 1000) return absl::StrFormat("%.1f %s", amount, unit);
    amount /= 1000;
  }
  return absl::StrFormat("%.1f TB", amount);
}

}  // namespace benday
