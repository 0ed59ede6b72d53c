// dw[filter, (tap, channel)] = dy[window, filter]' patches[window, (tap,
// channel)], where the patches are copied out of x a cache-sized block at a
// time.

#include "backends/cpu/filter_gradient.h"

#include <algorithm>
#include <array>
#include <cstdint>

#include "backends/cpu/gemm.h"
#include "backends/cpu/kernels.h"
#include "backends/cpu/threads.h"
#include "backends/host/scratch.h"
#include "core/base/rounding.h"
#include "core/base/status.h"
#include "ops/convolution/window.h"

namespace benday::cpu {
namespace {

// Copies out what windows see, as rows of (tap, channel), with zeros for
// padding.
class Patcher {
 public:
  Patcher(const Window& window, int64_t channels) : channels_(channels) {
    std::ranges::copy_backward(window, axes_.end());
  }

  // For `rows` windows from `first`, counted over all images, and `count`
  // columns from `column`.
  void Copy(const float* x, int64_t first, int64_t rows, int64_t column,
            int64_t count, float* patches, int64_t stride) const {
    const auto& [depth, height, width] = axes_;
    // Along the last axis, undilated taps are adjacent in x.
    const int64_t run = (width.dilation == 1 ? width.kernel : 1) * channels_;
    for (int64_t row = 0; row < rows;) {
      const int64_t line = (first + row) / width.count();
      const int64_t begin = (first + row) % width.count();
      const int64_t end = std::min(width.count(), begin + rows - row);
      const int64_t plane = line / height.count();
      for (int64_t from = column; from < column + count;) {
        const int64_t size = std::min(run - from % run, column + count - from);
        const int64_t tap = from / channels_;
        const int64_t z = depth.Position(plane % depth.count(),
                                         tap / width.kernel / height.kernel);
        const int64_t y = height.Position(line % height.count(),
                                          tap / width.kernel % height.kernel);
        const bool inside =
            z >= 0 && z < depth.size && y >= 0 && y < height.size;
        const int64_t pixel =
            ((plane / depth.count() * depth.size + z) * height.size + y) *
            width.size;
        CopyAlongLine(inside ? x + pixel * channels_ : x,
                      inside ? width.size * channels_ : 0,
                      width.Position(begin, tap % width.kernel) * channels_ +
                          from % channels_,
                      end - begin, size,
                      patches + row * stride + (from - column), stride);
        from += size;
      }
      row += end - begin;
    }
  }

 private:
  // `size` elements for each of `windows` neighbours, the first from `start` in
  // a line of the image that has `limit` elements.
  void CopyAlongLine(const float* line, int64_t limit, int64_t start,
                     int64_t windows, int64_t size, float* to,
                     int64_t stride) const {
    for (; windows > 0;
         --windows, start += axes_.back().stride * channels_, to += stride) {
      const int64_t low = std::clamp<int64_t>(-start, 0, size);
      const int64_t high = std::clamp(limit - start, low, size);
      if (high - low < size) std::fill_n(to, size, 0.0F);
      if (high > low)
        std::copy(line + (start + low), line + (start + high), to + low);
    }
  }

  std::array<WindowAxis, kMaxSpatialAxes> axes_;
  int64_t channels_;
};

class FilterGradient {
 public:
  FilterGradient(const Node& node, int threads)
      : patcher_(*WindowOf(node), node.output().dim(1)),
        filters_(node.output().dim(0)),
        channels_(node.output().dim(1)),
        columns_(node.output().size() / filters_),
        windows_(node.input(1).size() / filters_),
        shares_(Shares(threads)),
        width_(BlockWidth(CeilDiv(threads, shares_))),
        blocks_(CeilDiv(columns_, width_)),
        gemm_(filters_, kDepth, width_, /*transposed_a=*/true, /*threads=*/1),
        products_(shares_ * blocks_,
                  GemmCycles(filters_, windows_ / shares_, width_), threads),
        rows_(filters_, static_cast<double>(shares_ * columns_), threads),
        sums_(layout_.Add<float>(filters_ * columns_, shares_)),
        patches_(layout_.Add<float>(kDepth * width_, products_.parts())),
        gemm_scratch_(
            layout_.Add<float>(gemm_.scratch_size(), products_.parts())) {}

  int64_t scratch_bytes() const { return layout_.bytes(); }

  void Run(const KernelArgs& args) const {
    products_.Share([&](int part, int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end; ++task) {
        SumBlock(args, part, task / blocks_, task % blocks_ * width_);
      }
    });
    rows_.Share([&](int, int64_t begin, int64_t end) {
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
      patcher_.Copy(args.in<float>(0), first, rows, column, count, patches,
                    width_);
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
    const int64_t taps = columns_ / channels_;
    transpose_(total, channels_, taps, channels_,
               args.out<float>() + filter * columns_, taps);
  }

  decltype(GemmRoutines::transpose) transpose_ = GetGemmRoutines().transpose;
  Patcher patcher_;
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
