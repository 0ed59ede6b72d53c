// dw[filter, (tap, channel)] = dy[window, filter]' patches[window, (tap,
// channel)], where the patches are copied out of x a cache-sized block at a
// time.

#include "backends/cpu/filter_gradient.h"

#include <algorithm>
#include <cstdint>

#include "backends/cpu/gemm.h"
#include "backends/cpu/kernels.h"
#include "backends/cpu/threads.h"
#include "backends/host/scratch.h"
#include "core/base/status.h"
#include "ops/convolution/window.h"

namespace benday::cpu {
namespace {

using host::CeilDiv;
using host::RoundUp;

class FilterGradient {
 public:
  FilterGradient(const Node& node, int threads)
      : walker_(*WindowOf(node)),
        filters_(node.output().dim(0)),
        channels_(node.output().dim(1)),
        columns_(walker_.tap_count() * channels_),
        windows_(node.input(1).size() / filters_),
        shares_(Shares(threads)),
        width_(BlockWidth(CeilDiv(threads, shares_))),
        blocks_(CeilDiv(columns_, width_)),
        gemm_(filters_, kDepth, width_, /*threads=*/1),
        products_(shares_ * blocks_,
                  GemmCycles(filters_, windows_ / shares_, width_), threads),
        rows_(filters_, static_cast<double>(shares_ * columns_), threads),
        sums_(layout_.Add<float>(filters_ * columns_, shares_)),
        patches_(layout_.Add<float>(kDepth * width_, products_.parts())),
        gemm_scratch_(
            layout_.Add<float>(gemm_.scratch_size(), products_.parts())) {}

  int64_t scratch_bytes() const { return layout_.bytes(); }

  void Run(const KernelArgs& args) const {
    products_.Run([&](int part, int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end; ++task) {
        SumBlock(args, part, task / blocks_, task % blocks_ * width_);
      }
    });
    rows_.Run([&](int, int64_t begin, int64_t end) {
      for (int64_t filter = begin; filter < end; ++filter) Finish(args, filter);
    });
  }

 private:
  static constexpr int64_t kDepth = 256;  // Windows in a block.

  // Threads divide the windows if each can afford sums of its own, and
  // otherwise the columns.
  int64_t Shares(int threads) const {
    constexpr int64_t kMaxSums = 1 << 20;
    return std::clamp<int64_t>(
        std::min(kMaxSums / (filters_ * columns_), windows_ / kDepth), 1,
        threads);
  }

  // A block of patches stays in the L2 cache beside its packed copy.
  int64_t BlockWidth(int64_t threads) const {
    constexpr int64_t kWidest = 256;
    return RoundUp(
        CeilDiv(columns_, RoundUp(CeilDiv(columns_, kWidest), threads)), 16);
  }

  // Writes `count` columns of one window's patch, from column `first`.
  void CopyPatch(const float* x, int64_t window, int64_t first, int64_t count,
                 float* patch) const {
    const int64_t per_image = walker_.window_count();
    const float* image =
        x + window / per_image * walker_.image_size() * channels_;
    // A run of columns that are adjacent in x, and are yet to be copied.
    int64_t start = 0;
    int64_t end = 0;
    int64_t shift = 0;  // From a column to its place in the image.
    int64_t done = first;
    const auto flush = [&] {
      const int64_t from = std::max(start, first);
      const int64_t to = std::min(end, first + count);
      if (from >= to) return;
      std::fill(patch + (done - first), patch + (from - first), 0.0F);
      std::copy(image + from + shift, image + to + shift,
                patch + (from - first));
      done = to;
    };
    walker_.ForEachTapOf(
        window % per_image, [&](int64_t, int64_t tap, int64_t at) {
          if (tap * channels_ != end || (at - tap) * channels_ != shift) {
            flush();
            start = tap * channels_;
            shift = (at - tap) * channels_;
          }
          end = (tap + 1) * channels_;
        });
    flush();
    std::fill(patch + (done - first), patch + count, 0.0F);
  }

  void SumBlock(const KernelArgs& args, int part, int64_t share,
                int64_t column) const {
    const int64_t count = std::min(width_, columns_ - column);
    const int64_t begin = windows_ * share / shares_;
    const int64_t end = windows_ * (share + 1) / shares_;
    const int64_t depth = CeilDiv(end - begin, CeilDiv(end - begin, kDepth));
    float* patches = patches_.In(args.scratch, part);
    float* sums = sums_.In(args.scratch, share) + column;
    for (int64_t first = begin; first < end; first += depth) {
      const int64_t rows = std::min(depth, end - first);
      for (int64_t i = 0; i < rows; ++i) {
        CopyPatch(args.in<float>(0), first + i, column, count,
                  patches + i * width_);
      }
      gemm_.Run({.m = filters_,
                 .k = rows,
                 .n = count,
                 .a = {args.in<float>(1) + first * filters_, filters_, true},
                 .b = {patches, width_},
                 .c = sums,
                 .c_stride = columns_,
                 .addend = {first > begin ? sums : nullptr, columns_}},
                gemm_scratch_.In(args.scratch, part));
    }
  }

  // Adds up the shares of a filter, and puts its taps last.
  void Finish(const KernelArgs& args, int64_t filter) const {
    float* total = sums_.In(args.scratch) + filter * columns_;
    for (int64_t share = 1; share < shares_; ++share) {
      const float* sums = sums_.In(args.scratch, share) + filter * columns_;
#pragma omp simd
      for (int64_t i = 0; i < columns_; ++i) total[i] += sums[i];
    }
    const int64_t taps = walker_.tap_count();
    transpose_(total, channels_, taps, channels_,
               args.out<float>() + filter * columns_, taps);
  }

  decltype(GemmRoutines::transpose) transpose_ = GetGemmRoutines().transpose;
  WindowWalker walker_;
  int64_t filters_;
  int64_t channels_;
  int64_t columns_;
  int64_t windows_;  // Of all images.
  int64_t shares_;
  int64_t width_;
  int64_t blocks_;
  Gemm gemm_;
  Split products_;
  Split rows_;
  host::ScratchLayout layout_;
  host::ScratchArray<float> sums_;
  host::ScratchArray<float> patches_;
  host::ScratchArray<float> gemm_scratch_;
};

}  // namespace

Kernel PrepareFilterGradient(const Node& node, const KernelContext& context) {
  return KernelOf<FilterGradient>(node, context);
}

}  // namespace benday::cpu
