// Sums, maxima and minima, as a few stages that each shrink one axis. No chain
// of additions is long, and the bits do not depend on the number of threads.

#include <algorithm>
#include <cstdint>
#include <vector>

#include "backends/cpu/kernels/halves.h"
#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/simd/rows.h"
#include "backends/cpu/threads.h"
#include "backends/host/geometry.h"
#include "backends/host/scratch.h"
#include "backends/host/strided.h"
#include "core/base/rounding.h"
#include "core/base/status.h"
#include "ops/vocabulary.h"

namespace benday::cpu {
namespace {

// Takes [outer, length, inner] to [outer, chunks(), inner].
class Shrink {
 public:
  Shrink(int64_t outer, int64_t length, int64_t inner, int threads)
      : length_(length),
        inner_(inner),
        chunk_(inner == 1 ? kRowChunk : kColumnChunk),
        chunks_(CeilDiv(length, chunk_)),
        strips_(CeilDiv(inner, kStrip)),
        size_(outer * chunks_ * inner),
        split_(outer * chunks_ * strips_,
               kTaskCycles + kCyclesPerByte * sizeof(float) *
                                 static_cast<double>(std::min(length, chunk_) *
                                                     std::min(inner, kStrip)),
               threads) {}

  int64_t chunks() const { return chunks_; }
  int64_t output_size() const { return size_; }

  // A chunk of a strip: where it starts in the input and in the output.
  struct Task {
    int64_t from;
    int64_t to;
    int64_t rows;
    int64_t column;
    int64_t columns;
  };

  template <typename Work>
  void ForEachTask(const Work& work) const {
    split_.Share([&](int, int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end; ++task) {
        const int64_t out_row = task / strips_;
        const int64_t column = task % strips_ * kStrip;
        const int64_t start = out_row % chunks_ * chunk_;
        work(Task{(out_row / chunks_ * length_ + start) * inner_ + column,
                  out_row * inner_ + column, std::min(chunk_, length_ - start),
                  column, std::min(kStrip, inner_ - column)});
      }
    });
  }

  void Run(const Reducer& reducer, const float* x, const float* z,
           float* y) const {
    ForEachTask([&](const Task& task) {
      if (inner_ == 1) {
        y[task.to] = reducer.row(x + task.from, z + task.from, task.rows);
      } else {
        reducer.columns(x + task.from, z + task.from, inner_, task.rows,
                        task.columns, y + task.to);
      }
    });
  }

 private:
  static constexpr int64_t kRowChunk = 2048;
  static constexpr int64_t kColumnChunk = 128;
  static constexpr int64_t kStrip = 1024;
  static constexpr double kTaskCycles = 30;

  int64_t length_;
  int64_t inner_;
  int64_t chunk_;
  int64_t chunks_;
  int64_t strips_;
  int64_t size_;
  Split split_;
};

// The stages of one result, and the scratch between them.
class Stages {
 public:
  // Runs of reduced axes go from the innermost out. By then all that is inside
  // a run is kept, so its stride in the input, less what has gone, is `inner`.
  Stages(const host::Strided& reduced, int64_t size, int threads,
         host::ScratchLayout& layout) {
    int64_t gone = 1;
    for (int axis = reduced.rank() - 1; axis >= 0; --axis) {
      int64_t length = reduced.shape()[axis];
      const int64_t stride = reduced.strides()[axis];
      const int64_t outer = size / (length * stride);
      const int64_t inner = stride / gone;
      gone *= length;
      do {
        length = stages_.emplace_back(outer, length, inner, threads).chunks();
      } while (length > 1);
    }
    for (size_t i = 0; i + 1 < stages_.size(); ++i) {
      partials_.push_back(layout.Add<float>(stages_[i].output_size()));
    }
  }

  const Shrink& first() const { return stages_[0]; }

  float* OutputOf(size_t stage, const KernelArgs& args, int output) const {
    return stage < partials_.size() ? partials_[stage].In(args.scratch)
                                    : args.out<float>(output);
  }

  void RunRest(const Reducer& reducer, const KernelArgs& args,
               int output) const {
    for (size_t i = 1; i < stages_.size(); ++i) {
      const float* x = OutputOf(i - 1, args, output);
      stages_[i].Run(reducer, x, x, OutputOf(i, args, output));
    }
  }

 private:
  std::vector<Shrink> stages_;
  std::vector<host::ScratchArray<float>> partials_;
};

Kernel Prepare(const Node& node, const KernelContext& context) {
  const RowRoutines rows = GetRowRoutines();
  Reducer reducer = rows.sum;
  if (node.is(op::kReduceMax)) reducer = rows.max;
  if (node.is(op::kReduceMin)) reducer = rows.min;
  const Reducer first =
      node.is(kSumOfProducts) ? rows.sum_of_products : reducer;
  host::ScratchLayout layout;
  const Stages stages(host::ReduceGeometryOf(node).reduced, node.input().size(),
                      context.threads, layout);
  const auto run = [=](const KernelArgs& args) {
    stages.first().Run(first, args.in<float>(),
                       static_cast<const float*>(args.inputs.back()),
                       stages.OutputOf(0, args, 0));
    stages.RunRest(reducer, args, 0);
    return absl::OkStatus();
  };
  return {run, layout.bytes()};
}

Stages StagesOverPixels(Value x, int threads, host::ScratchLayout& layout) {
  return {host::Strided({x.size() / x.dim(-1)}, {x.dim(-1)}), x.size(), threads,
          layout};
}

Kernel PrepareCentre(const Node& node, const KernelContext& context) {
  const RowRoutines rows = GetRowRoutines();
  const int64_t channels = node.input().dim(-1);
  host::ScratchLayout layout;
  const Stages stages = StagesOverPixels(node.input(), context.threads, layout);
  const auto run = [=](const KernelArgs& args) {
    stages.first().ForEachTask([&](const Shrink::Task& task) {
      rows.centre(
          args.in<float>(0) + task.from, args.in<float>(1) + task.column,
          args.out<float>(0) + task.from, {task.rows, task.columns, channels},
          stages.OutputOf(0, args, 1) + task.to);
    });
    stages.RunRest(rows.sum, args, 1);
    return absl::OkStatus();
  };
  return {run, layout.bytes()};
}

Kernel PrepareChannelSums(const Node& node, const KernelContext& context) {
  const RowRoutines rows = GetRowRoutines();
  const int64_t channels = node.input().dim(-1);
  host::ScratchLayout layout;
  const Stages sums = StagesOverPixels(node.input(), context.threads, layout);
  const Stages products =
      StagesOverPixels(node.input(), context.threads, layout);
  const auto run = [=](const KernelArgs& args) {
    sums.first().ForEachTask([&](const Shrink::Task& task) {
      rows.sums_and_products(args.in<float>(0) + task.from,
                             args.in<float>(1) + task.from,
                             {task.rows, task.columns, channels},
                             sums.OutputOf(0, args, 0) + task.to,
                             products.OutputOf(0, args, 1) + task.to);
    });
    sums.RunRest(rows.sum, args, 0);
    products.RunRest(rows.sum, args, 1);
    return absl::OkStatus();
  };
  return {run, layout.bytes()};
}

}  // namespace

void AddReductionKernels(Registry& registry) {
  for (op::Key key :
       {op::kReduceSum, op::kReduceMax, op::kReduceMin, kSumOfProducts}) {
    AddWideningKernel(registry, key, Prepare, HasF32Elements);
  }
  AddKernel(registry, kCentre, PrepareCentre);
  AddKernel(registry, kChannelSums, PrepareChannelSums);
}

}  // namespace benday::cpu
