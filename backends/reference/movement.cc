// Kernels that move elements.

#include <cstdint>
#include <cstring>
#include <string>
#include <vector>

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

using host::Advance;
using host::Strided;

template <Strided (*kSourceOf)(const Node&)>
Kernel PrepareRead(const Node& node) {
  return {[source = kSourceOf(node),
           width = ByteWidth(node.input().dtype())](const KernelArgs& args) {
    source.Read(width, args.inputs[0], 0, source.size(), args.outputs[0]);
    return absl::OkStatus();
  }};
}

Kernel PrepareUnslice(const Node& node) {
  return {[target = host::UnsliceTarget(node),
           width = ByteWidth(node.input().dtype()),
           bytes = node.output().type().bytes()](const KernelArgs& args) {
    std::memset(args.outputs[0], 0, bytes);
    target.Write(width, args.inputs[0], 0, target.size(), args.outputs[0]);
    return absl::OkStatus();
  }};
}

Kernel PrepareUpdateSlice(const Node& node) {
  return {[target = host::UnsliceTarget(node),
           width = ByteWidth(node.input().dtype()),
           bytes = node.output().type().bytes()](const KernelArgs& args) {
    if (args.outputs[0] != args.inputs[0]) {
      std::memcpy(args.outputs[0], args.inputs[0], bytes);
    }
    target.Write(width, args.inputs[1], 0, target.size(), args.outputs[0]);
    return absl::OkStatus();
  }};
}

Kernel PrepareConcat(const Node& node) {
  return {[targets = host::ConcatTargets(node),
           width = ByteWidth(node.input().dtype())](const KernelArgs& args) {
    for (size_t i = 0; i < targets.size(); ++i) {
      targets[i].Write(width, args.inputs[i], 0, targets[i].size(),
                       args.outputs[0]);
    }
    return absl::OkStatus();
  }};
}

Kernel PrepareGather(const Node& node) {
  const host::IndexedGeometry g(node);
  const int64_t row_bytes = g.inner * ByteWidth(node.input().dtype());
  return {[g, row_bytes](const KernelArgs& args) {
    for (int64_t outer = 0; outer < g.outer; ++outer) {
      for (int64_t i = 0; i < g.indices; ++i) {
        const int64_t row = g.RowOf(args.in<int64_t>(1)[i]);
        void* to =
            Advance(args.outputs[0], (outer * g.indices + i) * row_bytes);
        if (row < 0) {
          std::memset(to, 0, row_bytes);
          continue;
        }
        std::memcpy(to,
                    Advance(args.inputs[0], (outer * g.rows + row) * row_bytes),
                    row_bytes);
      }
    }
    return absl::OkStatus();
  }};
}

// Works on a wide copy, so that repeated indices round only once.
template <typename T>
Kernel PrepareScatterOn(const Node& node) {
  const host::IndexedGeometry g(node);
  const DType dtype = node.input().dtype();
  const auto combine = Combiner<T>(node.attrs().GetString("combine", "add"));
  const int64_t slab = g.rows * g.inner;
  host::ScratchLayout layout;
  const auto wide_slab = layout.Add<T>(slab);
  const auto wide_update = layout.Add<T>(g.inner);
  const auto run = [=](const KernelArgs& args) {
    T* x = wide_slab.In(args.scratch);
    T* update = wide_update.In(args.scratch);
    for (int64_t outer = 0; outer < g.outer; ++outer) {
      Load(dtype, args.inputs[0], outer * slab, slab, x);
      for (int64_t i = 0; i < g.indices; ++i) {
        const int64_t row = g.RowOf(args.in<int64_t>(1)[i]);
        if (row < 0) continue;
        Load(dtype, args.inputs[2], (outer * g.indices + i) * g.inner, g.inner,
             update);
        T* to = x + row * g.inner;
        for (int64_t j = 0; j < g.inner; ++j) to[j] = combine(to[j], update[j]);
      }
      Store(x, dtype, args.outputs[0], outer * slab, slab);
    }
    return absl::OkStatus();
  };
  return {run, layout.bytes()};
}

Kernel PrepareScatter(const Node& node) {
  return VisitWide(node.input().dtype(),
                   [&]<typename T>(T) { return PrepareScatterOn<T>(node); });
}

Kernel PrepareUnpackBits(const Node& node) {
  return {[bits = BitWidth(node.output().dtype()),
           size = node.output().size()](const KernelArgs& args) {
    UnpackBits(args.in<uint8_t>(), bits, size, args.out<uint8_t>());
    return absl::OkStatus();
  }};
}

}  // namespace

void AddMovementKernels(Registry& registry) {
  AddKernel(registry, op::kUnpackBits, PrepareUnpackBits);
  AddKernel(registry, op::kUpdateSlice, PrepareUpdateSlice);
  AddKernel(registry, op::kBroadcast, PrepareRead<host::BroadcastSource>);
  AddKernel(registry, op::kTranspose, PrepareRead<host::TransposeSource>);
  AddKernel(registry, op::kSlice, PrepareRead<host::SliceSource>);
  AddKernel(registry, op::kUnslice, PrepareUnslice);
  AddKernel(registry, op::kConcat, PrepareConcat);
  AddKernel(registry, op::kGather, PrepareGather);
  AddKernel(registry, op::kScatter, PrepareScatter);
}

}  // namespace benday::reference
