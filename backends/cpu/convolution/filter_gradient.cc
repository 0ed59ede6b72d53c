// dw[filter, (tap, channel)] = dy[window, filter]' patches[window, (tap,
// channel)], where the patches are copied out of x a cache-sized block at a
// time. Each group has products of its own.

#include "backends/cpu/convolution/filter_gradient.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "absl/types/span.h"
#include "backends/cpu/gemm/gemm.h"
#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/threads.h"
#include "backends/host/scratch.h"
#include "core/base/rounding.h"
#include "core/base/status.h"
#include "ops/convolution/window.h"

namespace benday::cpu {
namespace {

// Too short for a call of memcpy to pay.
template <typename Size>
void CopyFew(const float* from, Size size, float* to) {
  constexpr int64_t kQuad = 4;
  if (size < kQuad) {
    std::copy_n(from, int64_t{size}, to);
    return;
  }
#pragma GCC unroll 4
  for (int64_t i = 0; i < size; i += kQuad) {
    const int64_t at = std::min<int64_t>(i, size - kQuad);
    std::memcpy(to + at, from + at, kQuad * sizeof(float));
  }
}

// Copies out what windows see, as rows of (tap, channel), with zeros for
// padding.
class Patcher {
 public:
  // It copies `channels` of each pixel, which has `pixel_size`.
  Patcher(const Window& window, int64_t channels, int64_t pixel_size,
          int64_t panel_columns)
      : channels_(channels),
        pixel_size_(pixel_size),
        panel_columns_(panel_columns) {
    std::ranges::copy_backward(window, axes_.end());
  }

  // The elements of x from a window's first tap to its last, if it is flat.
  int64_t Reach() const {
    return axes_[1].span() * axes_[2].size * pixel_size_;
  }

  // For `rows` windows from `first`, counted over all images, and `count`
  // columns from `column`.
  void Copy(const float* x, int64_t first, int64_t rows, int64_t column,
            int64_t count, float* panels) const {
    const auto& [depth, height, width] = axes_;
    // Along the last axis, undilated taps are adjacent in x.
    const bool is_dense = width.dilation == 1 && channels_ == pixel_size_;
    const int64_t run = (is_dense ? width.kernel : 1) * channels_;
    for (int64_t row = 0; row < rows;) {
      const int64_t line = (first + row) / width.count();
      const int64_t begin = (first + row) % width.count();
      const int64_t end = std::min(width.count(), begin + rows - row);
      const int64_t plane = line / height.count();
      float* panel = panels + row * panel_columns_;
      int64_t filled = 0;
      for (int64_t from = column; from < column + count;) {
        int64_t left = std::min(run - from % run, column + count - from);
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
        const absl::Span<const float> source(
            inside ? x + pixel * pixel_size_ : x,
            inside ? (width.size - 1) * pixel_size_ + channels_ : 0);
        int64_t start =
            width.Position(begin, tap % width.kernel) * pixel_size_ +
            from % channels_;
        for (from += left; left > 0;) {
          const int64_t size = std::min(left, panel_columns_ - filled);
          if (size == kLineFloats) {
            CopyAlongLine(source, start, end - begin, Lines<1>(),
                          panel + filled);
          } else if (size == 2 * kLineFloats) {
            CopyAlongLine(source, start, end - begin, Lines<2>(),
                          panel + filled);
          } else {
            CopyAlongLine(source, start, end - begin, size, panel + filled);
          }
          start += size;
          left -= size;
          filled += size;
          if (filled == panel_columns_) {
            filled = 0;
            panel += rows * panel_columns_;
          }
        }
      }
      row += end - begin;
    }
  }

 private:
  template <int64_t kCount>
  using Lines = std::integral_constant<int64_t, kCount * kLineFloats>;

  // `size` elements for each of `windows` neighbours, the first from `start` in
  // a line of the image.
  template <typename Size>
  void CopyAlongLine(absl::Span<const float> line, int64_t start,
                     int64_t windows, Size size, float* to) const {
    const int64_t step = axes_.back().stride * pixel_size_;
    const int64_t stride = panel_columns_;
    const int64_t limit = std::ssize(line);
    for (; windows > 0; --windows, start += step, to += stride) {
      if (start >= 0 && start + size <= limit) [[likely]] {
        CopyFew(line.data() + start, size, to);
        continue;
      }
      std::fill_n(to, int64_t{size}, 0.0F);
      const int64_t low = std::max<int64_t>(-start, 0);
      const int64_t high = std::min<int64_t>(limit - start, size);
      if (high > low)
        CopyFew(line.data() + (start + low), high - low, to + low);
    }
  }

  std::array<WindowAxis, kMaxSpatialAxes> axes_;
  int64_t channels_;
  int64_t pixel_size_;
  int64_t panel_columns_;
};

class FilterGradient {
 public:
  FilterGradient(const Node& node, int threads)
      : per_float_(node.input().dtype() == DType::kBF16 ? 2 : 1),
        factors_(per_float_ > 1 ? Factors::kRounded : Factors::kExact),
        groups_(node.attrs().GetInt("groups")),
        filters_(node.input(1).dim(-1) / groups_),
        channels_(node.input(0).dim(-1) / groups_),
        columns_(ElementCount(ConvShapesOf(node).w) / (groups_ * filters_)),
        windows_(node.input(1).size() / (groups_ * filters_)),
        image_size_(node.input(0).size() / per_float_),
        // Few filters leave room in the L2 cache for the pixels too.
        depth_(per_float_ * std::clamp<int64_t>(2 * filters_, 512, kMaxDepth)),
        shares_(Shares(threads)),
        products_(shares_ * groups_,
                  GemmCycles(filters_, windows_ / shares_, columns_), threads),
        gemm_(filters_, depth_, columns_, /*transposed_a=*/true,
              shares_ * groups_ == 1 ? threads : 1, factors_),
        patcher_(*WindowOf(node), channels_ / per_float_,
                 groups_ * channels_ / per_float_,
                 gemm_.panel_columns() / per_float_),
        rows_(groups_ * filters_, static_cast<double>(shares_ * columns_),
              threads),
        sums_(layout_.Add<float>(groups_ * filters_ * columns_, shares_)),
        gemm_scratch_(
            layout_.Add<float>(gemm_.scratch_size(), products_.parts())) {}

  int64_t scratch_bytes() const { return layout_.bytes(); }

  void Run(const KernelArgs& args) const {
    products_.Share([&](int part, int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end; ++task)
        Sum(args, part, task / groups_, task % groups_);
    });
    rows_.Share([&](int, int64_t begin, int64_t end) {
      for (int64_t filter = begin; filter < end; ++filter) Finish(args, filter);
    });
  }

 private:
  // Threads divide the windows if each can afford sums of its own, and
  // otherwise divide the groups, or share each product.
  int64_t Shares(int threads) const {
    constexpr int64_t kMaxSums = 1 << 20;
    constexpr int64_t kMaxEach = 8;
    const int64_t each = std::min(kMaxSums / (groups_ * filters_ * columns_),
                                  windows_ / depth_) /
                         threads;
    return threads == 1 || each == 0 ? 1 : std::min(each, kMaxEach) * threads;
  }

  // Roughly the part of x that these windows are the first to see.
  Area NewPixels(const float* x, int64_t begin, int64_t end) const {
    const auto at = [&](int64_t window) {
      return std::min(image_size_,
                      window * (image_size_ / windows_) + patcher_.Reach());
    };
    return Stretch(x, at(begin), at(end));
  }

  // As Patcher::Copy(), for bf16. The patcher takes two channels for one float.
  void Pair(const float* x, int64_t first, int64_t rows, int64_t column,
            int64_t columns, float* panels) const {
    constexpr int64_t kRowsAtOnce = 112;
    constexpr int64_t kWidestPanel = 64;
    alignas(kAlignment) std::array<float, kRowsAtOnce * kWidestPanel / 2> tile;
    const int64_t lanes = routines_.panel_columns;
    for (int64_t row = 0; row < rows; row += kRowsAtOnce) {
      const int64_t depth = std::min(kRowsAtOnce, rows - row);
      for (int64_t at = 0; at < columns; at += lanes) {
        const int64_t count = std::min(lanes, columns - at);
        patcher_.Copy(x, first + row, depth, (column + at) / 2, count / 2,
                      tile.data());
        routines_.pack_b(
            {.data = tile.data(), .stride = lanes / 2, .paired = true}, depth,
            count, panels + at * routines_.Steps(rows) + row / 2 * lanes);
      }
    }
  }

  void Sum(const KernelArgs& args, int part, int64_t share,
           int64_t group) const {
    const float* x = args.in<float>(0) + group * channels_ / per_float_;
    const float* dy = args.in<float>(1) + group * filters_ / per_float_;
    const int64_t stride = groups_ * filters_ / per_float_;
    const int64_t begin = windows_ * share / shares_;
    const int64_t end = windows_ * (share + 1) / shares_;
    const int64_t depth = CeilDiv(end - begin, CeilDiv(end - begin, depth_));
    float* sums = sums_.In(args.scratch, share) + group * filters_ * columns_;
    for (int64_t first = begin; first < end; first += depth) {
      const int64_t rows = std::min(depth, end - first);
      const auto copy = [&](int64_t column, int64_t columns, float* panels) {
        if (per_float_ > 1)
          return Pair(x, first, rows, column, columns, panels);
        patcher_.Copy(x, first, rows, column, columns, panels);
      };
      const PanelSource patches = copy;
      const int64_t next = first + rows;
      const int64_t next_end =
          groups_ > 1 ? next : std::min(next + depth, windows_);
      gemm_.Run({.m = filters_,
                 .k = rows,
                 .n = columns_,
                 .a = {dy + first * stride, stride, true, per_float_ > 1},
                 .c = sums,
                 .c_stride = columns_,
                 .addend = {first > begin ? sums : nullptr, columns_}},
                gemm_scratch_.In(args.scratch, part),
                {.source = &patches,
                 .later = {NewPixels(x, next, next_end),
                           Stretch(dy, next * stride, next_end * stride)}});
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
    routines_.transpose(total, channels_, taps, channels_,
                        args.out<float>() + filter * columns_, taps);
  }

  int64_t per_float_;  // The operands' elements in the room of a float.
  Factors factors_;
  GemmRoutines routines_ = GetGemmRoutines(factors_);
  int64_t groups_;
  int64_t filters_;  // Of a group, like the next two.
  int64_t channels_;
  int64_t columns_;
  int64_t windows_;     // Of all images.
  int64_t image_size_;  // In floats.
  int64_t depth_;       // The most windows in one product.
  int64_t shares_;
  Split products_;
  Gemm gemm_;
  Patcher patcher_;
  Split rows_;
  host::ScratchLayout layout_;
  host::ScratchArray<float> sums_;
  host::ScratchArray<float> gemm_scratch_;
};

}  // namespace

bool HasNarrowGroups(const Node& node) {
  constexpr int64_t kFewestChannels = 16;
  return node.attrs().GetInt("groups") > 1 &&
         ConvShapesOf(node).w[1] < kFewestChannels;
}

bool SuitsPairedFilterGradient(const Node& node) {
  if (!node.is(op::kConvFilterGrad) || !HasChannelsLast(node)) return false;
  const int64_t grain = 2 * node.attrs().GetInt("groups");
  return node.input(0).dim(-1) % grain == 0 &&
         node.input(1).dim(-1) % grain == 0 && !HasNarrowGroups(node) &&
         MultipliesPairs();
}

Kernel PrepareFilterGradient(const Node& node, const KernelContext& context) {
  return KernelOf<FilterGradient>(node, context);
}

}  // namespace benday::cpu
