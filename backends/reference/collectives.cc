// Collectives among replicas that share one process.

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <string>

#include "backends/host/strided.h"
#include "backends/reference/kernels.h"
#include "backends/reference/wide.h"
#include "core/base/rounding.h"
#include "ops/vocabulary.h"

namespace benday::reference {
namespace {

using host::Advance;

// Who works with whom, and on which elements of the whole tensor.
struct Groups {
  Groups(const Node& node, Value whole)
      : replicas(node.attrs().GetInt("replicas")),
        size(node.attrs().GetInt("group_size", replicas)),
        stride(node.attrs().GetInt("group_stride", 1)),
        elements(whole.size()),
        piece(CeilDiv(elements, size)),
        dtype(whole.dtype()),
        width(ByteWidth(dtype)) {}

  int64_t Position(int64_t replica) const { return replica / stride % size; }
  int64_t Member(int64_t replica, int64_t position) const {
    return replica + (position - Position(replica)) * stride;
  }

  // Where a piece starts in the whole, and how much of it is not padding.
  int64_t Start(int64_t position) const {
    return std::min(position * piece, elements);
  }
  int64_t Filled(int64_t position) const {
    return Start(position + 1) - Start(position);
  }

  void Pad(int64_t position, void* to) const {
    std::memset(Advance(to, Filled(position) * width), 0,
                (piece - Filled(position)) * width);
  }

  int64_t replicas;
  int64_t size;
  int64_t stride;
  int64_t elements;
  int64_t piece;
  DType dtype;
  int64_t width;
};

// Combines `count` elements of the inputs of the group of `replica`.
template <typename T>
void Combine(const Groups& g, T (*combine)(T, T), const KernelArgs& args,
             int64_t replica, int64_t first, int64_t count, void* to) {
  Block<T> total;
  Block<T> term;
  for (int64_t done = 0; done < count; done += kBlockSize) {
    const int64_t n = std::min(kBlockSize, count - done);
    for (int64_t position = 0; position < g.size; ++position) {
      Load(g.dtype, args.inputs[g.Member(replica, position)], first + done, n,
           position == 0 ? total.data() : term.data());
      if (position == 0) continue;
      for (int64_t i = 0; i < n; ++i) total[i] = combine(total[i], term[i]);
    }
    Store(total.data(), g.dtype, to, done, n);
  }
}

template <typename T>
Kernel PrepareReductionOn(const Node& node) {
  return {[g = Groups(node, node.input()),
           combine = Combiner<T>(node.attrs().GetString("combine", "add")),
           scatters = node.is(op::kReduceScatter)](const KernelArgs& args) {
    for (int64_t r = 0; r < g.replicas; ++r) {
      const int64_t position = g.Position(r);
      if (scatters) {
        Combine(g, combine, args, r, g.Start(position), g.Filled(position),
                args.outputs[r]);
        g.Pad(position, args.outputs[r]);
      } else if (position == 0) {
        Combine(g, combine, args, r, 0, g.elements, args.outputs[r]);
      } else {
        std::memcpy(args.outputs[r], args.outputs[g.Member(r, 0)],
                    g.elements * g.width);
      }
    }
    return absl::OkStatus();
  }};
}

Kernel PrepareReduction(const Node& node) {
  return VisitWide(node.input().dtype(),
                   [&]<typename T>(T) { return PrepareReductionOn<T>(node); });
}

Kernel PrepareAllGather(const Node& node) {
  return {[g = Groups(node, node.output())](const KernelArgs& args) {
    for (int64_t r = 0; r < g.replicas; ++r) {
      for (int64_t position = 0; position < g.size; ++position) {
        std::memcpy(Advance(args.outputs[r], g.Start(position) * g.width),
                    args.inputs[g.Member(r, position)],
                    g.Filled(position) * g.width);
      }
    }
    return absl::OkStatus();
  }};
}

Kernel PrepareShard(const Node& node) {
  return {[g = Groups(node, node.input())](const KernelArgs& args) {
    for (int64_t r = 0; r < g.replicas; ++r) {
      const int64_t position = g.Position(r);
      std::memcpy(args.outputs[r],
                  Advance(args.inputs[r], g.Start(position) * g.width),
                  g.Filled(position) * g.width);
      g.Pad(position, args.outputs[r]);
    }
    return absl::OkStatus();
  }};
}

Kernel PrepareReplicaIndex(const Node& node) {
  return {[g = Groups(node, node.output())](const KernelArgs& args) {
    for (int r = 0; r < g.replicas; ++r) *args.out<int64_t>(r) = g.Position(r);
    return absl::OkStatus();
  }};
}

}  // namespace

void AddCollectiveKernels(Registry& registry) {
  AddKernel(registry, op::kAllReduce, PrepareReduction);
  AddKernel(registry, op::kReduceScatter, PrepareReduction);
  AddKernel(registry, op::kAllGather, PrepareAllGather);
  AddKernel(registry, op::kShard, PrepareShard);
  AddKernel(registry, op::kReplicaIndex, PrepareReplicaIndex);
}

}  // namespace benday::reference
