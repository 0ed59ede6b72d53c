// Kernels that only look at their input, and can fail the run.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <string>

#include "backends/reference/kernels.h"
#include "backends/reference/wide.h"
#include "core/base/status.h"
#include "core/base/tensor_type.h"
#include "ops/vocabulary.h"

namespace benday::reference {
namespace {

// Such as " at position [0,3]", or nothing for a scalar.
std::string AtPosition(const Shape& shape, int64_t index) {
  if (shape.empty()) return "";
  Ints position(shape.size());
  for (size_t axis = shape.size(); axis-- > 0;) {
    position[axis] = index % shape[axis];
    index /= shape[axis];
  }
  return absl::StrCat(" at position ", ShapeToString(position));
}

Kernel PrepareCheckRange(const Node& node) {
  const Attributes& attrs = node.attrs();
  std::optional<int64_t> ignored;
  if (attrs.Has("ignore")) ignored = attrs.GetInt("ignore");
  return {[low = attrs.GetInt("low"), high = attrs.GetInt("high"), ignored,
           what = attrs.GetString("what", "index"),
           shape = node.input().shape(),
           size = node.input().size()](const KernelArgs& args) {
    for (int64_t i = 0; i < size; ++i) {
      const int64_t x = args.in<int64_t>()[i];
      if ((x < low || x >= high) && x != ignored) {
        return Invalid(what, " ", x, AtPosition(shape, i), " is out of range [",
                       low, ", ", high, ")");
      }
    }
    return absl::OkStatus();
  }};
}

Kernel PrepareCheckFinite(const Node& node) {
  return {[what = node.attrs().GetString("what", "a value"),
           dtype = node.input().dtype(),
           size = node.input().size()](const KernelArgs& args) {
    Block<double> block;
    for (int64_t first = 0; first < size; first += kBlockSize) {
      const int64_t count = std::min(kBlockSize, size - first);
      Load(dtype, args.inputs[0], first, count, block.data());
      for (int64_t i = 0; i < count; ++i) {
        const double x = block[i];
        if (std::isfinite(x)) continue;
        return Tagged(Invalid(what, " is not finite (",
                              std::isnan(x) ? "nan" : absl::StrCat(x), ")"),
                      what);
      }
    }
    return absl::OkStatus();
  }};
}

}  // namespace

void AddCheckKernels(Registry& registry) {
  AddKernel(registry, op::kCheckRange, PrepareCheckRange);
  AddKernel(registry, op::kCheckFinite, PrepareCheckFinite);
}

}  // namespace benday::reference
