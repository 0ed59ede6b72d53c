// Kernels that move elements.

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "backends/cpu/kernels/halves.h"
#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/passes/passes.h"
#include "backends/cpu/simd/gemm.h"
#include "backends/cpu/simd/lanewise.h"
#include "backends/cpu/threads.h"
#include "backends/host/geometry.h"
#include "backends/host/scratch.h"
#include "backends/host/strided.h"
#include "core/base/dtype.h"
#include "core/base/rounding.h"
#include "core/base/status.h"
#include "ops/vocabulary.h"

namespace benday::cpu {
namespace {

using host::Advance;
using host::Strided;

Split SplitCopy(int64_t items, int64_t bytes_each, int threads) {
  return {items, 2 * kCyclesPerByte * static_cast<double>(bytes_each), threads};
}

Kernel PrepareReadOf(const Strided& source, const Node& node, int threads) {
  const int64_t width = ByteWidth(node.input().dtype());
  const Split split = SplitCopy(source.size(), width, threads);
  return {[=](const KernelArgs& args) {
    split.Share([&](int, int64_t begin, int64_t end) {
      source.Read(width, args.inputs[0], begin, end,
                  Advance(args.outputs[0], begin * width));
    });
    return absl::OkStatus();
  }};
}

template <Strided (*kSourceOf)(const Node&)>
Kernel PrepareRead(const Node& node, const KernelContext& context) {
  return PrepareReadOf(kSourceOf(node), node, context.threads);
}

constexpr int64_t kTile = 64;

// Writes the `rows` by `columns` matrix at `from` to `to`, transposed.
template <typename T>
using TileTranspose = void (*)(const T* from, int64_t from_stride, int64_t rows,
                               int64_t columns, T* to, int64_t to_stride);

void TransposeHalves(const uint16_t* from, int64_t from_stride, int64_t rows,
                     int64_t columns, uint16_t* to, int64_t to_stride) {
  // Through a buffer, as long strides would evict each other from the cache.
  std::array<std::array<uint16_t, kTile>, kTile> tile;
  for (int64_t i = 0; i < rows; ++i) {
    std::copy_n(from + i * from_stride, columns, tile[i].begin());
  }
  for (int64_t j = 0; j < columns; ++j) {
    for (int64_t i = 0; i < rows; ++i) to[j * to_stride + i] = tile[i][j];
  }
}

// When the input's last axis moves, the transpose is a stack of plain ones
// between that axis and the output's last, done in tiles.
template <typename T>
Kernel PrepareTransposeOf(const Node& node, const KernelContext& context,
                          TileTranspose<T> transpose) {
  constexpr int64_t kShortestSide = 4;
  const Strided source = host::TransposeSource(node);
  const Ints& from_strides = source.strides();
  const int64_t moved =
      std::ranges::find(from_strides, 1) - from_strides.begin();
  const int64_t rows = source.shape().back();
  const int64_t columns = source.shape()[moved];
  if (source.step() == 1 || ByteWidth(node.input().dtype()) != sizeof(T) ||
      std::min(rows, columns) < kShortestSide) {
    return PrepareReadOf(source, node, context.threads);
  }

  const Ints to_strides = RowMajorStrides(source.shape());
  Shape stack = source.shape();
  stack[moved] = stack.back() = 1;
  const Strided from_matrix(stack, from_strides);
  const Strided to_matrix(stack, to_strides);
  const int64_t from_stride = source.step();
  const int64_t to_stride = to_strides[moved];
  const int64_t down = CeilDiv(rows, kTile);
  const int64_t tiles = down * CeilDiv(columns, kTile);
  const Split split =
      SplitCopy(from_matrix.size() * tiles,
                2 * rows * columns * sizeof(T) / tiles, context.threads);
  return {[=](const KernelArgs& args) {
    split.Share([&](int, int64_t begin, int64_t end) {
      for (int64_t tile = begin; tile < end; ++tile) {
        const int64_t i = tile % down * kTile;
        const int64_t j = tile % tiles / down * kTile;
        const T* from = args.in<T>() + from_matrix.OffsetOf(tile / tiles);
        T* to = args.out<T>() + to_matrix.OffsetOf(tile / tiles);
        transpose(from + i * from_stride + j, from_stride,
                  std::min(kTile, rows - i), std::min(kTile, columns - j),
                  to + j * to_stride + i, to_stride);
      }
    });
    return absl::OkStatus();
  }};
}

Kernel PrepareTranspose(const Node& node, const KernelContext& context) {
  return IsHalf(node.input().dtype())
             ? PrepareTransposeOf(node, context, TransposeHalves)
             : PrepareTransposeOf(node, context, GetGemmRoutines().transpose);
}

// Copies a dense tensor to its place within a larger one.
class Placer {
 public:
  Placer(const Strided& target, DType dtype, int threads)
      : target_(target),
        width_(ByteWidth(dtype)),
        split_(SplitCopy(target.size(), width_, threads)) {}

  void Run(const void* from, void* to) const {
    split_.Share([&](int, int64_t begin, int64_t end) {
      target_.Write(width_, Advance(from, begin * width_), begin, end, to);
    });
  }

 private:
  Strided target_;
  int64_t width_;
  Split split_;
};

Kernel PrepareUnslice(const Node& node, const KernelContext& context) {
  const Placer placer(host::UnsliceTarget(node), node.input().dtype(),
                      context.threads);
  const Split bytes(node.output().type().bytes(), kCyclesPerByte,
                    context.threads);
  return {[=](const KernelArgs& args) {
    bytes.Share([&](int, int64_t begin, int64_t end) {
      std::memset(Advance(args.outputs[0], begin), 0, end - begin);
    });
    placer.Run(args.inputs[0], args.outputs[0]);
    return absl::OkStatus();
  }};
}

Kernel PrepareConcat(const Node& node, const KernelContext& context) {
  if (node.output().dtype() == DType::kF32 &&
      std::ranges::all_of(node.inputs(),
                          [](Value input) { return input.size() == 1; })) {
    return {[](const KernelArgs& args) {
      for (size_t i = 0; i < args.inputs.size(); ++i) {
        args.out<float>(0)[i] = *args.in<float>(i);
      }
      return absl::OkStatus();
    }};
  }
  std::vector<Placer> placers;
  for (const Strided& target : host::ConcatTargets(node)) {
    placers.emplace_back(target, node.output().dtype(), context.threads);
  }
  return {[placers](const KernelArgs& args) {
    for (size_t i = 0; i < placers.size(); ++i) {
      placers[i].Run(args.inputs[i], args.outputs[0]);
    }
    return absl::OkStatus();
  }};
}

Kernel PrepareGather(const Node& node, const KernelContext& context) {
  constexpr int64_t kRowOverheadBytes = 64;
  const host::IndexedGeometry g(node);
  const int64_t row_bytes = g.inner * ByteWidth(node.input().dtype());
  const Split split = SplitCopy(g.outer * g.indices,
                                row_bytes + kRowOverheadBytes, context.threads);
  return {[=](const KernelArgs& args) {
    split.Share([&](int, int64_t begin, int64_t end) {
      // With a constant size, single elements need no calls. Its own geometry
      // can stay in registers.
      const auto copy = [&, g](auto bytes) {
        const auto* indices = args.in<int64_t>(1);
        const void* table =
            Advance(args.inputs[0], begin / g.indices * g.rows * bytes);
        void* to = Advance(args.outputs[0], begin * bytes);
        for (int64_t i = begin, index = begin % g.indices; i < end; ++i) {
          if (const int64_t row = g.RowOf(indices[index]); row >= 0) {
            std::memcpy(to, Advance(table, row * bytes), bytes);
          } else {
            std::memset(to, 0, bytes);
          }
          to = Advance(to, bytes);
          if (++index < g.indices) continue;
          index = 0;
          table = Advance(table, g.rows * bytes);
        }
      };
      using OneFloat = std::integral_constant<int64_t, sizeof(float)>;
      row_bytes == OneFloat() ? copy(OneFloat()) : copy(row_bytes);
    });
    return absl::OkStatus();
  }};
}

// Of the update and then the old value.
LaneFunction CombinerOf(const Node& scatter) {
  const LaneRoutines lanes = GetLaneRoutines();
  const std::string name = scatter.attrs().GetString("combine", "add");
  const auto found = std::ranges::find(lanes.ops, name, &LaneOp::op);
  return found != lanes.ops.end() ? found->function : lanes.copy;
}

void AddElements(host::IndexedGeometry g, const int64_t* indices,
                 const float* updates, float* sums) {
  for (int64_t i = 0; i < g.indices; ++i) {
    if (const int64_t row = g.RowOf(indices[i]); row >= 0)
      sums[row] += updates[i];
  }
}

// Threads own columns, so each element takes its updates in order.
Kernel PrepareScatter(const Node& node, const KernelContext& context) {
  constexpr int64_t kLineFloats = kAlignment / sizeof(float);
  const host::IndexedGeometry g(node);
  const int64_t strip =
      RoundUp(CeilDiv(g.inner, CeilDiv(context.threads, g.outer)), kLineFloats);
  const int64_t strips = CeilDiv(g.inner, strip);
  const Split split = SplitCopy(
      g.outer * strips, g.indices * strip * sizeof(float), context.threads);
  const Placer copy(Strided({node.output().size()}, {1}), DType::kF32,
                    context.threads);
  const bool adds_elements =
      g.inner == 1 && node.attrs().GetString("combine", "add") == "add";
  return {[=, combine = CombinerOf(node)](const KernelArgs& args) {
    if (args.inputs[0] != args.outputs[0]) {
      copy.Run(args.inputs[0], args.outputs[0]);
    }
    split.Share([&](int, int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end; ++task) {
        const int64_t outer = task / strips;
        const int64_t column = task % strips * strip;
        if (adds_elements) {
          AddElements(g, args.in<int64_t>(1),
                      args.in<float>(2) + outer * g.indices,
                      args.out<float>() + outer * g.rows);
          continue;
        }
        for (int64_t i = 0; i < g.indices; ++i) {
          const int64_t row = g.RowOf(args.in<int64_t>(1)[i]);
          if (row < 0) continue;
          float* to =
              args.out<float>() + (outer * g.rows + row) * g.inner + column;
          const float* update =
              args.in<float>(2) + (outer * g.indices + i) * g.inner + column;
          combine(update, to, nullptr, to, std::min(strip, g.inner - column));
        }
      }
    });
    return absl::OkStatus();
  }};
}

// Takes the indices row by row, so that a row is widened only if it is touched,
// and is rounded once however many updates it gets.
Kernel PrepareScatterOfHalves(const Node& node, const KernelContext& context) {
  constexpr int64_t kStrip = 256;
  using Visit = std::pair<int64_t, int64_t>;  // A row, and an index's position.
  const host::IndexedGeometry g(node);
  const DType dtype = node.output().dtype();
  const int64_t strips = CeilDiv(g.inner, kStrip);
  const Split split = SplitCopy(
      g.outer * strips, g.indices * std::min(kStrip, g.inner) * sizeof(float),
      context.threads);
  const Placer copy(Strided({node.output().size()}, {1}), dtype,
                    context.threads);
  host::ScratchLayout layout;
  const auto visit_array = layout.Add<Visit>(g.indices);
  const auto run = [=, lanes = GetLaneRoutines(),
                    combine = CombinerOf(node)](const KernelArgs& args) {
    if (args.inputs[0] != args.outputs[0]) {
      copy.Run(args.inputs[0], args.outputs[0]);
    }
    Visit* visits = visit_array.In(args.scratch);
    for (int64_t i = 0; i < g.indices; ++i) {
      visits[i] = {g.RowOf(args.in<int64_t>(1)[i]), i};
    }
    std::sort(visits, visits + g.indices);
    split.Share([&](int, int64_t begin, int64_t end) {
      std::array<float, kStrip> total;
      std::array<float, kStrip> update;
      for (int64_t task = begin; task < end; ++task) {
        const int64_t outer = task / strips;
        const int64_t column = task % strips * kStrip;
        const int64_t count = std::min(kStrip, g.inner - column);
        for (int64_t i = 0; i < g.indices; ++i) {
          const auto [row, position] = visits[i];
          if (row < 0) continue;
          uint16_t* to =
              args.out<uint16_t>() + (outer * g.rows + row) * g.inner + column;
          if (i == 0 || visits[i - 1].first != row) {
            lanes.widen(dtype, to, total.data(), count);
          }
          const int64_t from = (outer * g.indices + position) * g.inner;
          lanes.widen(dtype, args.in<uint16_t>(2) + from + column,
                      update.data(), count);
          combine(update.data(), total.data(), nullptr, total.data(), count);
          if (i + 1 == g.indices || visits[i + 1].first != row) {
            lanes.narrow(total.data(), dtype, to, count);
          }
        }
      }
    });
    return absl::OkStatus();
  };
  return {run, layout.bytes()};
}

}  // namespace

void AddMovementKernels(Registry& registry) {
  AddKernel(registry, op::kBroadcast, PrepareRead<host::BroadcastSource>);
  AddKernel(registry, op::kSlice, PrepareRead<host::SliceSource>);
  AddKernel(registry, op::kTranspose, PrepareTranspose);
  AddKernel(registry, op::kUnslice, PrepareUnslice);
  AddKernel(registry, op::kConcat, PrepareConcat);
  AddKernel(registry, op::kGather, PrepareGather);
  AddKernel(
      registry, op::kScatter,
      [](const Node& node, const KernelContext& context) {
        return IsF32(node) ? PrepareScatter(node, context)
                           : PrepareScatterOfHalves(node, context);
      },
      [](const Node& node) { return IsAtMostF32(node.output()); });
}

}  // namespace benday::cpu
