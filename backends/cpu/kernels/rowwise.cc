// Kernels that treat each row of a tensor on its own, while it is in cache.

#include <algorithm>
#include <cstdint>
#include <string>

#include "backends/cpu/kernels/halves.h"
#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/simd/lanewise.h"
#include "backends/cpu/simd/rows.h"
#include "backends/cpu/threads.h"
#include "backends/host/random.h"
#include "backends/host/scratch.h"
#include "backends/host/strided.h"
#include "core/base/rounding.h"
#include "core/base/status.h"
#include "ops/composites/vocabulary.h"
#include "ops/vocabulary.h"
#include "patterns/padding/vocabulary.h"

namespace benday::cpu {
namespace {

Split SplitRows(Value x, const KernelContext& context) {
  constexpr double kCyclesPerRow = 80;
  constexpr double kCyclesPerElement = 1;
  return {x.size() / x.dim(-1),
          kCyclesPerRow + kCyclesPerElement * static_cast<double>(x.dim(-1)),
          context.threads};
}

struct Row {
  const float* In(int input) const {
    return args.in<float>(input) + index * size;
  }
  float* Out() const {
    return wide != nullptr ? wide : args.out<float>() + index * size;
  }

  const RowRoutines& routines;
  const KernelArgs& args;
  int64_t index;
  int64_t size;
  float* wide = nullptr;  // For a result that is then rounded.
};

template <typename Body>
Kernel ForEachNarrowedRow(const Node& node, const KernelContext& context,
                          Body body) {
  const int64_t size = node.input().dim(-1);
  const Split split = SplitRows(node.input(), context);
  host::ScratchLayout layout;
  const auto rows = layout.Add<float>(size, split.parts());
  const auto run = [=, routines = GetRowRoutines(),
                    narrow = GetLaneRoutines().narrow](const KernelArgs& args) {
    split.Share([&](int part, int64_t begin, int64_t end) {
      float* wide = rows.In(args.scratch, part);
      for (int64_t i = begin; i < end; ++i) {
        body(Row{routines, args, i, size, wide});
        narrow(wide, DType::kBF16, args.out<uint16_t>() + i * size, size);
      }
    });
    return absl::OkStatus();
  };
  return {run, layout.bytes()};
}

// Calls `body` on each row of the first input.
template <typename Body>
Kernel ForEachRow(const Node& node, const KernelContext& context, Body body) {
  if (node.is(kNarrowed)) return ForEachNarrowedRow(node, context, body);
  return {[body, routines = GetRowRoutines(), size = node.input().dim(-1),
           split = SplitRows(node.input(), context)](const KernelArgs& args) {
    split.Share([&](int, int64_t begin, int64_t end) {
      // In place, a short row's load would wait for its neighbour's store.
      constexpr int64_t kGroup = 64;
      constexpr int64_t kLongest = 64;
      const int64_t touched = RoundUp(size, kAlignment / sizeof(float));
      const int64_t step = size <= kLongest ? CeilDiv(touched, size) : 1;
      for (; begin < end; begin += kGroup) {
        for (int64_t first = begin; first < begin + step; ++first) {
          for (int64_t i = first; i < std::min(end, begin + kGroup);
               i += step) {
            body(Row{routines, args, i, size});
          }
        }
      }
    });
    return absl::OkStatus();
  }};
}

Kernel PrepareSoftmax(const Node& node, const KernelContext& context) {
  return ForEachRow(node, context, [](const Row& row) {
    row.routines.softmax(row.In(0), row.Out(), row.size);
  });
}

Kernel PrepareSoftmaxGrad(const Node& node, const KernelContext& context) {
  return ForEachRow(node, context, [](const Row& row) {
    row.routines.softmax_grad(row.In(0), row.In(1), row.Out(), row.size);
  });
}

Kernel PrepareLogSoftmax(const Node& node, const KernelContext& context) {
  return ForEachRow(node, context, [](const Row& row) {
    row.routines.log_softmax(row.In(0), row.Out(), row.size);
  });
}

// Negative if the row is ignored.
int64_t LabelOf(const Row& row) {
  const int64_t label = row.args.in<int64_t>(1)[row.index];
  return label < row.size ? label : -1;
}

Kernel PrepareCrossEntropy(const Node& node, const KernelContext& context) {
  return ForEachRow(node, context, [](const Row& row) {
    const int64_t label = LabelOf(row);
    row.args.out<float>()[row.index] =
        label < 0 ? 0 : row.routines.cross_entropy(row.In(0), label, row.size);
  });
}

Kernel PrepareCrossEntropyGrad(const Node& node, const KernelContext& context) {
  const bool has_losses = node.is(kCrossEntropyAndGrad);
  return ForEachRow(node, context, [has_losses](const Row& row) {
    float* loss = has_losses ? row.args.out<float>(1) + row.index : nullptr;
    const int64_t label = LabelOf(row);
    if (label < 0) {
      std::fill_n(row.Out(), row.size, 0.0F);
      if (has_losses) *loss = 0;
      return;
    }
    row.routines.cross_entropy_grad(row.In(0), label,
                                    row.args.in<float>(2)[row.index], row.Out(),
                                    row.size, loss);
  });
}

Kernel PrepareLayerNorm(const Node& node, const KernelContext& context) {
  const auto epsilon = static_cast<float>(node.attrs().GetFloat("epsilon"));
  return ForEachRow(node, context, [epsilon](const Row& row) {
    const Moments moments = row.routines.layer_norm(
        row.In(0), row.args.in<float>(1), row.args.in<float>(2), epsilon,
        row.Out(), row.size);
    row.args.out<float>(1)[row.index] = moments.mean;
    row.args.out<float>(2)[row.index] = moments.inverse_deviation;
  });
}

// Each chunk of rows has its own sums for dscale and dbias, which keeps their
// chains short and their bits the same on any number of threads.
Kernel PrepareLayerNormGrad(const Node& node, const KernelContext& context) {
  constexpr int64_t kChunk = 32;
  constexpr double kCyclesPerElement = 1.5;
  const int64_t size = node.input().dim(-1);
  const int64_t rows = node.input().size() / size;
  const int64_t chunks = CeilDiv(rows, kChunk);
  const Split split(chunks,
                    kCyclesPerElement * static_cast<double>(kChunk * size),
                    context.threads);
  host::ScratchLayout layout;
  const auto partials = layout.Add<float>(chunks * 2 * size);
  const auto run = [=, routines = GetRowRoutines()](const KernelArgs& args) {
    float* sums = partials.In(args.scratch);
    split.Share([&](int, int64_t begin, int64_t end) {
      for (int64_t i = begin * kChunk; i < std::min(rows, end * kChunk); ++i) {
        const Row row = {routines, args, i, size};
        float* mine = sums + i / kChunk * 2 * size;
        if (i % kChunk == 0) std::fill_n(mine, 2 * size, 0.0F);
        routines.layer_norm_grad(row.In(0), args.in<float>(1),
                                 {args.in<float>(2)[i], args.in<float>(3)[i]},
                                 row.In(4), row.Out(), mine, mine + size, size);
      }
    });
    routines.sum.columns(sums, nullptr, 2 * size, chunks, size,
                         args.out<float>(1));
    routines.sum.columns(sums + size, nullptr, 2 * size, chunks, size,
                         args.out<float>(2));
    return absl::OkStatus();
  };
  return {run, layout.bytes()};
}

Kernel PrepareRmsNorm(const Node& node, const KernelContext& context) {
  const auto epsilon = static_cast<float>(node.attrs().GetFloat("epsilon"));
  return ForEachRow(node, context, [epsilon](const Row& row) {
    row.routines.rms_norm(row.In(0), row.args.in<float>(1), epsilon, row.Out(),
                          row.size);
  });
}

Kernel PrepareRmsNormGrad(const Node& node, const KernelContext& context) {
  const auto epsilon = static_cast<float>(node.attrs().GetFloat("epsilon"));
  return ForEachRow(node, context, [epsilon](const Row& row) {
    row.routines.rms_norm_grad(row.In(0), row.args.in<float>(1), epsilon,
                               row.In(2), row.Out(), row.size);
  });
}

Kernel PrepareRotary(const Node& node, const KernelContext& context) {
  return ForEachRow(
      node, context,
      [tables = host::Strided::Broadcast(node.input(1).shape(),
                                         node.input().shape()),
       transposed = node.attrs().GetBool("transposed")](const Row& row) {
        const int64_t offset = tables.OffsetOf(row.index * row.size);
        row.routines.rotate(row.In(0), row.args.in<float>(1) + offset,
                            row.args.in<float>(2) + offset, transposed,
                            row.Out(), row.size);
      });
}

Kernel PrepareNarrowed(const Node& node, const KernelContext& context) {
  const std::string key = node.attrs().GetString("of");
  if (key == op::kRmsNorm) return PrepareRmsNorm(node, context);
  return key == op::kRotary ? PrepareRotary(node, context)
                            : PrepareCrossEntropyGrad(node, context);
}

constexpr double kCyclesPerDraw = 1;

Kernel PrepareRandom(const Node& node, const KernelContext& context) {
  const Split split(node.output().size(), kCyclesPerDraw, context.threads);
  return {[split, random = GetRowRoutines().random,
           offset = node.attrs().GetInt("offset"),
           number = node.attrs().GetInt("stream")](const KernelArgs& args) {
    const host::RandomStream stream(*args.in<int64_t>(), number);
    split.Share([&](int, int64_t begin, int64_t end) {
      random(stream, offset + begin, args.out<float>() + begin, end - begin);
    });
    return absl::OkStatus();
  }};
}

Kernel PrepareDropout(const Node& node, const KernelContext& context) {
  const Split split(node.output().size(), kCyclesPerDraw, context.threads);
  return {[split, dropout = GetRowRoutines().dropout,
           ratio = node.attrs().GetFloat("ratio"),
           offset = node.attrs().GetInt("offset"),
           number = node.attrs().GetInt("stream")](const KernelArgs& args) {
    const host::RandomStream stream(*args.in<int64_t>(1), number);
    split.Share([&](int, int64_t begin, int64_t end) {
      dropout(stream, offset + begin, ratio, args.in<float>() + begin,
              args.out<float>() + begin, end - begin);
    });
    return absl::OkStatus();
  }};
}

Kernel PrepareDropoutRows(const Node& node, const KernelContext& context) {
  const int64_t rows = node.output().dim(0);
  const int64_t size = node.output().size() / std::max<int64_t>(rows, 1);
  const Split split(rows, kCyclesPerDraw * static_cast<double>(size),
                    context.threads);
  return {[split, size, dropout = GetRowRoutines().dropout,
           ratio = node.attrs().GetFloat("ratio"),
           offset = node.attrs().GetInt("offset"),
           number = node.attrs().GetInt("stream")](const KernelArgs& args) {
    const host::RandomStream stream(*args.in<int64_t>(1), number);
    split.Share([&](int, int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        dropout(stream, offset + args.in<int64_t>(2)[i] * size, ratio,
                args.in<float>() + i * size, args.out<float>() + i * size,
                size);
      }
    });
    return absl::OkStatus();
  }};
}

}  // namespace

void AddRowKernels(Registry& registry) {
  const auto add = [&](op::Key key, auto prepare) {
    AddWideningKernel(registry, key, prepare, HasF32Elements);
  };
  add(op::kSoftmax, PrepareSoftmax);
  add(op::kSoftmaxGrad, PrepareSoftmaxGrad);
  add(op::kLogSoftmax, PrepareLogSoftmax);
  add(op::kCrossEntropy, PrepareCrossEntropy);
  add(op::kCrossEntropyGrad, PrepareCrossEntropyGrad);
  add(op::kLayerNorm, PrepareLayerNorm);
  add(op::kLayerNormGrad, PrepareLayerNormGrad);
  add(op::kRmsNorm, PrepareRmsNorm);
  add(op::kRmsNormGrad, PrepareRmsNormGrad);
  add(op::kRotary, PrepareRotary);
  add(op::kRandom, PrepareRandom);
  add(op::kDropout, PrepareDropout);
  add(op::kDropoutRows, PrepareDropoutRows);
  AddKernel(registry, kCrossEntropyAndGrad, PrepareCrossEntropyGrad);
  AddKernel(registry, kNarrowed, PrepareNarrowed);
}

}  // namespace benday::cpu
