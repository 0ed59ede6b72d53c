// Kernels that combine elements: reductions and matrix products.

#include <algorithm>
#include <cstdint>
#include <limits>

#include "backends/host/geometry.h"
#include "backends/host/scratch.h"
#include "backends/host/strided.h"
#include "backends/reference/kernels.h"
#include "backends/reference/wide.h"
#include "core/base/dtype.h"
#include "core/base/status.h"
#include "ops/vocabulary.h"

namespace benday::reference {
namespace {

// The highest or lowest value of `dtype`, as its wide type.
template <typename T>
T Extreme(DType dtype, bool highest) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (dtype == DType::kBool) return highest;
  const double infinity = highest ? kInfinity : -kInfinity;
  uint64_t saturated = 0;
  CastElements(DType::kF64, &infinity, dtype, &saturated, 1);
  T wide;
  Load(dtype, &saturated, 0, 1, &wide);
  return wide;
}

template <typename T>
Kernel PrepareFold(const Node& node, T identity, T (*combine)(T, T)) {
  return {[g = host::ReduceGeometryOf(node), dtype = node.input().dtype(),
           identity, combine](const KernelArgs& args) {
    Block<T> block;
    const int64_t size = g.reduced.size();
    for (int64_t out = 0; out < g.kept.size(); ++out) {
      const void* start = host::Advance(
          args.inputs[0], g.kept.OffsetOf(out) * ByteWidth(dtype));
      T total = identity;
      for (int64_t first = 0; first < size; first += kBlockSize) {
        const int64_t count = std::min(kBlockSize, size - first);
        LoadBlock(dtype, start, g.reduced, first, count, block);
        for (int64_t i = 0; i < count; ++i) total = combine(total, block[i]);
      }
      Store(&total, dtype, args.outputs[0], out, 1);
    }
    return absl::OkStatus();
  }};
}

Kernel PrepareReduce(const Node& node) {
  const DType dtype = node.input().dtype();
  return VisitWide(dtype, [&]<typename T>(T) {
    if (node.is(op::kReduceSum)) return PrepareFold<T>(node, 0, Add<T>);
    if (node.is(op::kReduceProd)) return PrepareFold<T>(node, 1, Mul<T>);
    if (node.is(op::kReduceMax)) {
      return PrepareFold<T>(node, Extreme<T>(dtype, /*highest=*/false), Max<T>);
    }
    return PrepareFold<T>(node, Extreme<T>(dtype, /*highest=*/true), Min<T>);
  });
}

template <typename T>
void MultiplyRow(const host::MatMulGeometry& g, const T* a, const T* b,
                 int64_t row, T* out) {
  const int64_t b_row_stride = g.transpose_b ? 1 : g.n;
  const int64_t b_column_stride = g.transpose_b ? g.k : 1;
  std::fill_n(out, g.n, T{0});
  for (int64_t p = 0; p < g.k; ++p) {
    const T factor = a[g.transpose_a ? p * g.m + row : row * g.k + p];
    const T* b_row = b + p * b_row_stride;
    for (int64_t j = 0; j < g.n; ++j) {
      out[j] = Add(out[j], Mul(factor, b_row[j * b_column_stride]));
    }
  }
}

template <typename T>
Kernel PrepareMatMulOn(const Node& node) {
  const host::MatMulGeometry g(node);
  const DType dtype = node.input().dtype();
  const int64_t a_size = g.m * g.k;
  const int64_t b_size = g.k * g.n;
  host::ScratchLayout layout;
  const auto wide_a = layout.Add<T>(a_size);
  const auto wide_b = layout.Add<T>(b_size);
  const auto wide_row = layout.Add<T>(g.n);
  const auto run = [=](const KernelArgs& args) {
    T* a = wide_a.In(args.scratch);
    T* b = wide_b.In(args.scratch);
    T* out = wide_row.In(args.scratch);
    for (int64_t batch = 0; batch < g.batches(); ++batch) {
      Load(dtype, args.inputs[0], g.a_matrix.OffsetOf(batch) * a_size, a_size,
           a);
      Load(dtype, args.inputs[1], g.b_matrix.OffsetOf(batch) * b_size, b_size,
           b);
      for (int64_t row = 0; row < g.m; ++row) {
        MultiplyRow(g, a, b, row, out);
        Store(out, dtype, args.outputs[0], (batch * g.m + row) * g.n, g.n);
      }
    }
    return absl::OkStatus();
  };
  return {run, layout.bytes()};
}

Kernel PrepareMatMul(const Node& node) {
  return VisitWide(node.input().dtype(),
                   [&]<typename T>(T) { return PrepareMatMulOn<T>(node); });
}

}  // namespace

void AddReductionKernels(Registry& registry) {
  for (op::Key key :
       {op::kReduceSum, op::kReduceProd, op::kReduceMax, op::kReduceMin}) {
    AddKernel(registry, key, PrepareReduce);
  }
  AddKernel(registry, op::kMatMul, PrepareMatMul);
}

}  // namespace benday::reference
