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

  void Run(const Reducer& reducer, const float* x, const float* z,
           float* y) const {
    split_.Share([&](int, int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end; ++task) {
        const int64_t out_row = task / strips_;
        const int64_t column = task % strips_ * kStrip;
        const int64_t start = out_row % chunks_ * chunk_;
        const int64_t count = std::min(chunk_, length_ - start);
        const int64_t from =
            (out_row / chunks_ * length_ + start) * inner_ + column;
        if (inner_ == 1) {
          y[out_row] = reducer.row(x + from, z + from, count);
        } else {
          reducer.columns(x + from, z + from, inner_, count,
                          std::min(kStrip, inner_ - column),
                          y + out_row * inner_ + column);
        }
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

// Runs of reduced axes go from the innermost out. By then all that is inside a
// run is kept, so its stride in the input, less what has gone, is `inner`.
std::vector<Shrink> StagesOf(const Node& node, int threads) {
  const host::Strided reduced = host::ReduceGeometryOf(node).reduced;
  std::vector<Shrink> stages;
  int64_t gone = 1;
  for (int axis = reduced.rank() - 1; axis >= 0; --axis) {
    int64_t length = reduced.shape()[axis];
    const int64_t stride = reduced.strides()[axis];
    const int64_t outer = node.input().size() / (length * stride);
    const int64_t inner = stride / gone;
    gone *= length;
    do {
      length = stages.emplace_back(outer, length, inner, threads).chunks();
    } while (length > 1);
  }
  return stages;
}

Kernel Prepare(const Node& node, const KernelContext& context) {
  const RowRoutines rows = GetRowRoutines();
  Reducer reducer = rows.sum;
  if (node.is(op::kReduceMax)) reducer = rows.max;
  if (node.is(op::kReduceMin)) reducer = rows.min;
  const Reducer first =
      node.is(kSumOfProducts) ? rows.sum_of_products : reducer;
  const std::vector<Shrink> stages = StagesOf(node, context.threads);
  host::ScratchLayout layout;
  std::vector<host::ScratchArray<float>> partials;
  for (size_t i = 0; i + 1 < stages.size(); ++i) {
    partials.push_back(layout.Add<float>(stages[i].output_size()));
  }
  const auto run = [=](const KernelArgs& args) {
    const float* x = args.in<float>();
    const auto* z = static_cast<const float*>(args.inputs.back());
    for (size_t i = 0; i < stages.size(); ++i) {
      float* y = i < partials.size() ? partials[i].In(args.scratch)
                                     : args.out<float>();
      stages[i].Run(i == 0 ? first : reducer, x, z, y);
      x = z = y;
    }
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
}

}  // namespace benday::cpu
