// Sorting.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>

#include "backends/host/scratch.h"
#include "backends/reference/kernels.h"
#include "backends/reference/wide.h"
#include "ops/ordering/vocabulary.h"

namespace benday::reference {
namespace {

template <typename T>
bool IsBelow(T x, T y) {
  return x < y || (std::isnan(y) && !std::isnan(x));
}

template <typename T>
Kernel TopIndices(const Node& node) {
  const DType dtype = node.input().dtype();
  const int64_t width = node.input().dim(-1);
  const int64_t count = node.output().dim(-1);
  const int64_t rows = node.output().size() / count;
  const bool smallest = node.attrs().GetBool("smallest");
  host::ScratchLayout layout;
  const auto values = layout.Add<T>(width);
  const auto positions = layout.Add<int64_t>(width);
  const auto run = [=](const KernelArgs& args) {
    T* row = values.In(args.scratch);
    int64_t* order = positions.In(args.scratch);
    const auto comes_first = [&](int64_t i, int64_t j) {
      if (IsBelow(row[i], row[j])) return smallest;
      return IsBelow(row[j], row[i]) ? !smallest : i < j;
    };
    for (int64_t i = 0; i < rows; ++i) {
      Load(dtype, args.inputs[0], i * width, width, row);
      std::iota(order, order + width, 0);
      std::partial_sort(order, order + count, order + width, comes_first);
      std::copy_n(order, count, args.out<int64_t>() + (i * count));
    }
    return absl::OkStatus();
  };
  return {run, layout.bytes()};
}

}  // namespace

void AddOrderingKernels(Registry& registry) {
  AddKernel(registry, op::kTopIndices, [](const Node& node) {
    return VisitWide(node.input().dtype(), [&]<typename T>(T /*zero*/) {
      return TopIndices<T>(node);
    });
  });
}

}  // namespace benday::reference
