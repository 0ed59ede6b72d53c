// Sorting and searching.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <vector>

#include "backends/host/scratch.h"
#include "backends/reference/kernels.h"
#include "backends/reference/wide.h"
#include "core/base/string_elements.h"
#include "ops/ordering/vocabulary.h"

namespace benday::reference {
namespace {

template <typename T>
bool IsBelow(T x, T y) {
  return x < y || (std::isnan(y) && !std::isnan(x));
}

bool IsBelow(StringElement x, StringElement y) { return TextOf(x) < TextOf(y); }

// As VisitWide(), for comparing by IsBelow().
template <typename Visitor>
Kernel VisitOrdered(DType dtype, const Visitor& visit) {
  return dtype == DType::kString ? visit(StringElement{})
                                 : VisitWide(dtype, visit);
}

void Load(DType /*dtype*/, const void* tensor, int64_t first, int64_t count,
          StringElement* texts) {
  std::copy_n(static_cast<const StringElement*>(tensor) + first, count, texts);
}

using reference::Load;

template <typename T>
Kernel Find(const Node& node) {
  const Tensor keys = *node.attrs().GetTensor("keys");
  std::vector<T> values(keys.size());
  Load(keys.dtype(), keys.data(), 0, keys.size(), values.data());
  const auto is_below = [](T x, T y) { return IsBelow(x, y); };
  Ints order(keys.size());
  std::iota(order.rbegin(), order.rend(), 0);
  std::ranges::stable_sort(order, is_below,
                           [&](int64_t i) { return values[i]; });
  const auto run = [=, size = node.input().size()](const KernelArgs& args) {
    for (int64_t i = 0; i < size; ++i) {
      T x;
      Load(keys.dtype(), args.inputs[0], i, 1, &x);
      const auto found = std::ranges::lower_bound(
          order, x, is_below, [&](int64_t key) { return values[key]; });
      const bool matches = found != order.end() && !IsBelow(x, values[*found]);
      args.out<int64_t>()[i] = matches ? *found : -1;
    }
    return absl::OkStatus();
  };
  return {run, 0, 2 * keys.size() * int64_t{sizeof(int64_t)}};
}

template <typename T>
Kernel Unique(const Node& node) {
  const DType dtype = node.input().dtype();
  const int64_t rows = node.input().dim(0);
  const int64_t width = node.input().dim(1);
  const bool sorted = node.attrs().GetBool("sorted");
  host::ScratchLayout layout;
  const auto elements = layout.Add<T>(rows * width);
  const auto positions = layout.Add<int64_t>(rows);
  const auto first_twins = layout.Add<int64_t>(rows);
  const auto run = [=](const KernelArgs& args) {
    T* x = elements.In(args.scratch);
    Load(dtype, args.inputs[0], 0, rows * width, x);
    const auto is_below = [&](int64_t i, int64_t j) {
      return std::lexicographical_compare(
          x + (i * width), x + ((i + 1) * width), x + (j * width),
          x + ((j + 1) * width), [](T a, T b) { return IsBelow(a, b); });
    };
    int64_t* order = positions.In(args.scratch);
    std::iota(order, order + rows, 0);
    std::sort(order, order + rows, [&](int64_t i, int64_t j) {
      return is_below(i, j) || (i < j && !is_below(j, i));
    });
    int64_t* twin = first_twins.In(args.scratch);
    for (int64_t i = 0; i < rows; ++i) {
      const bool is_new = i == 0 || is_below(order[i - 1], order[i]);
      twin[order[i]] = is_new ? order[i] : twin[order[i - 1]];
    }
    auto* firsts = args.out<int64_t>(0);
    auto* inverse = args.out<int64_t>(1);
    auto* counts = args.out<int64_t>(2);
    std::fill_n(firsts, rows, 0);
    std::fill_n(counts, rows, 0);
    int64_t distinct = 0;
    for (int64_t i = 0; i < rows; ++i) {
      const int64_t row = sorted ? order[i] : i;
      if (twin[row] == row) firsts[distinct] = row;
      inverse[row] = twin[row] == row ? distinct++ : inverse[twin[row]];
      ++counts[inverse[row]];
    }
    *args.out<int64_t>(3) = distinct;
    return absl::OkStatus();
  };
  return {run, layout.bytes()};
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
  AddKernel(registry, op::kFind, [](const Node& node) {
    return VisitOrdered(node.input().dtype(),
                        [&]<typename T>(T /*zero*/) { return Find<T>(node); });
  });
  AddKernel(registry, op::kUnique, [](const Node& node) {
    return VisitOrdered(node.input().dtype(), [&]<typename T>(T /*zero*/) {
      return Unique<T>(node);
    });
  });
  AddKernel(registry, op::kTopIndices, [](const Node& node) {
    return VisitWide(node.input().dtype(), [&]<typename T>(T /*zero*/) {
      return TopIndices<T>(node);
    });
  });
}

}  // namespace benday::reference
