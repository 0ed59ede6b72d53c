// y[window, filter] = patches[window, (tap, channel)] w[filter, (tap,
// channel)]'. Backwards, the patches are dy w, and are added to their pixels.

#include "backends/cpu/convolution/patch_products.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>

#include "backends/cpu/gemm/gemm.h"
#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/threads.h"
#include "backends/host/scratch.h"
#include "core/base/rounding.h"
#include "ops/convolution/window.h"

namespace benday::cpu {
namespace {

using Axes = std::array<WindowAxis, kMaxSpatialAxes>;

// A task is one group of a band of one image, cut along its first axis. The
// bands divide what is written, so backwards they repeat the windows that
// straddle them.
class PatchProducts {
 public:
  PatchProducts(const Node& node, int threads)
      : forward_(node.is(op::kConv)),
        first_axis_(kMaxSpatialAxes + 2 - node.input().rank()),
        images_(node.input().dim(0)),
        groups_(node.attrs().GetInt("groups")),
        filters_(node.input(1).dim(0) / groups_),
        channels_(node.input(1).dim(1)),
        columns_(node.input(1).size() / node.input(1).dim(0)),
        pixels_(ElementCount(ConvShapesOf(node).x) / images_ / PixelSize()),
        windows_((forward_ ? node.output() : node.input()).size() / images_ /
                 (groups_ * filters_)),
        length_(node.output().dim(1)),
        bands_(std::min(CeilDiv(threads, images_), length_)),
        block_rows_(BlockRows()),
        reordering_(groups_ * filters_, static_cast<double>(columns_), threads),
        tasks_(images_ * bands_ * groups_,
               GemmCycles(windows_ / bands_, columns_, filters_) +
                   static_cast<double>(windows_ * columns_) /
                       static_cast<double>(bands_),
               threads),
        gemm_(block_rows_, forward_ ? columns_ : filters_,
              forward_ ? filters_ : columns_, /*transposed_a=*/false,
              /*threads=*/1),
        weights_(layout_.Add<float>(node.input(1).size())),
        patches_(layout_.Add<float>(block_rows_ * columns_, tasks_.parts())),
        gemm_scratch_(
            layout_.Add<float>(gemm_.scratch_size(), tasks_.parts())) {
    std::ranges::copy_backward(*WindowOf(node), axes_.end());
  }

  int64_t scratch_bytes() const { return layout_.bytes(); }

  void Run(const KernelArgs& args) const {
    const int64_t taps = columns_ / channels_;
    reordering_.Share([&](int, int64_t begin, int64_t end) {
      for (int64_t at = begin * columns_; at < end * columns_; at += columns_) {
        gemm_.routines().transpose(args.in<float>(1) + at, taps, channels_,
                                   taps, weights_.In(args.scratch) + at,
                                   channels_);
      }
    });
    tasks_.Share([&](int part, int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end; ++task) {
        const Band band = BandOf(task);
        forward_ ? Forward(args, part, band) : Backward(args, part, band);
      }
    });
  }

 private:
  struct Band {
    int64_t image;
    int64_t group;
    int64_t begin;  // Its windows.
    int64_t end;
    int64_t low;  // The places along the first axis that it may touch.
    int64_t high;
  };

  int64_t PixelSize() const { return groups_ * channels_; }

  // The patches stay in the L2 cache, unless too few would share the packing of
  // the filters.
  int64_t BlockRows() const {
    constexpr int64_t kFewest = 96;
    constexpr int64_t kMost = 768;
    const int64_t rows = std::clamp(BlockSize() / columns_, kFewest, kMost);
    return std::min(RoundUp(rows, kStripRows), windows_);
  }

  Band BandOf(int64_t task) const {
    const WindowAxis& axis = axes_[first_axis_];
    const int64_t index = task / groups_ % bands_;
    const int64_t from = length_ * index / bands_;
    const int64_t to = length_ * (index + 1) / bands_;
    const int64_t each = windows_ / axis.count();
    Band band = {task / groups_ / bands_,
                 task % groups_,
                 from * each,
                 to * each,
                 0,
                 axis.size};
    if (forward_) return band;
    band.begin = axis.FirstWindowFrom(axis.kernel - 1, from) * each;
    band.end = axis.FirstWindowFrom(0, to) * each;
    band.low = from;
    band.high = to;
    return band;
  }

  // Calls `visit(patch, pixel, size)` with the offsets of each run of elements
  // that is adjacent in both, for some windows from `first`.
  template <typename Visitor>
  void ForEachRun(const Band& band, int64_t first, int64_t rows,
                  const Visitor& visit) const {
    const auto& [depth, height, width] = axes_;
    const auto taps_of = [&](int i, int64_t window) {
      const WindowAxis& axis = axes_[i];
      const int64_t low = i == first_axis_ ? band.low : 0;
      const int64_t high = i == first_axis_ ? band.high : axis.size;
      const int64_t origin = axis.Position(window, 0);
      if (origin >= low && origin + axis.span() <= high)
        return std::pair(int64_t{0}, axis.kernel);
      return std::pair(axis.FirstTapFrom(window, low),
                       axis.FirstTapFrom(window, high));
    };
    const bool is_dense = groups_ == 1 && width.dilation == 1;
    const int64_t per_line = width.count();
    for (int64_t row = 0; row < rows;) {
      const int64_t line = (first + row) / per_line;
      const int64_t z = line / height.count();
      const int64_t y = line % height.count();
      const auto [z_begin, z_end] = taps_of(0, z);
      const auto [y_begin, y_end] = taps_of(1, y);
      for (int64_t x = (first + row) % per_line; x < per_line && row < rows;
           ++x, ++row) {
        const auto [x_begin, x_end] = taps_of(2, x);
        const int64_t run = is_dense ? x_end - x_begin : 1;
        for (int64_t i = z_begin; i < z_end; ++i) {
          for (int64_t j = y_begin; j < y_end; ++j) {
            const int64_t tap = (i * height.kernel + j) * width.kernel;
            const int64_t pixel =
                (depth.Position(z, i) * height.size + height.Position(y, j)) *
                width.size;
            for (int64_t k = x_begin; k < x_end; k += run) {
              visit(row * columns_ + (tap + k) * channels_,
                    (pixel + width.Position(x, k)) * PixelSize(),
                    run * channels_);
            }
          }
        }
      }
    }
  }

  int64_t ImageOffset(const Band& band) const {
    return band.image * pixels_ * PixelSize() + band.group * channels_;
  }
  int64_t WindowOffset(const Band& band, int64_t window) const {
    return ((band.image * windows_ + window) * groups_ + band.group) * filters_;
  }
  Matrix FiltersOf(const KernelArgs& args, const Band& band) const {
    return {weights_.In(args.scratch) + band.group * filters_ * columns_,
            columns_};
  }

  void Forward(const KernelArgs& args, int part, const Band& band) const {
    const float* x = args.in<float>(0) + ImageOffset(band);
    float* patches = patches_.In(args.scratch, part);
    for (int64_t first = band.begin; first < band.end; first += block_rows_) {
      const int64_t rows = std::min(block_rows_, band.end - first);
      std::fill_n(patches, rows * columns_, 0.0F);
      ForEachRun(band, first, rows,
                 [=](int64_t patch, int64_t pixel, int64_t size) {
#pragma omp simd
                   for (int64_t i = 0; i < size; ++i)
                     patches[patch + i] = x[pixel + i];
                 });
      gemm_.Run({.m = rows,
                 .k = columns_,
                 .n = filters_,
                 .a = {patches, columns_},
                 .b = FiltersOf(args, band).Transposed(),
                 .c = args.out<float>() + WindowOffset(band, first),
                 .c_stride = groups_ * filters_},
                gemm_scratch_.In(args.scratch, part));
    }
  }

  void Backward(const KernelArgs& args, int part, const Band& band) const {
    float* dx = args.out<float>() + ImageOffset(band);
    const int64_t each = pixels_ / length_;
    const int64_t run = groups_ == 1 ? (band.high - band.low) * each : 1;
    for (int64_t i = band.low * each; i < band.high * each; i += run)
      std::fill_n(dx + i * PixelSize(), run * channels_, 0.0F);
    float* patches = patches_.In(args.scratch, part);
    for (int64_t first = band.begin; first < band.end; first += block_rows_) {
      const int64_t rows = std::min(block_rows_, band.end - first);
      gemm_.Run({.m = rows,
                 .k = filters_,
                 .n = columns_,
                 .a = {args.in<float>(0) + WindowOffset(band, first),
                       groups_ * filters_},
                 .b = FiltersOf(args, band),
                 .c = patches,
                 .c_stride = columns_},
                gemm_scratch_.In(args.scratch, part));
      ForEachRun(band, first, rows,
                 [=](int64_t patch, int64_t pixel, int64_t size) {
#pragma omp simd
                   for (int64_t i = 0; i < size; ++i)
                     dx[pixel + i] += patches[patch + i];
                 });
    }
  }

  bool forward_;
  Axes axes_;
  int first_axis_;  // Those before it only fill the array.
  int64_t images_;
  int64_t groups_;
  int64_t filters_;  // Of a group, like the next two.
  int64_t channels_;
  int64_t columns_;
  int64_t pixels_;  // Of an image, like the next three.
  int64_t windows_;
  int64_t length_;  // Of the result's first axis.
  int64_t bands_;
  int64_t block_rows_;
  Split reordering_;
  Split tasks_;
  Gemm gemm_;
  host::ScratchLayout layout_;
  host::ScratchArray<float> weights_;  // As [filter, tap, channel].
  host::ScratchArray<float> patches_;
  host::ScratchArray<float> gemm_scratch_;
};

}  // namespace

// As measured. oneDNN's loops need more channels than a picture or a sound has,
// and take a stride one phase at a time.
bool SuitsPatchProducts(const Node& node) {
  constexpr int64_t kFewChannels = 4;
  constexpr int64_t kFewestFilters = 8;
  constexpr int64_t kLongRun = 32;
  constexpr int64_t kManyTaps = 16;
  const Value filters = node.input(1);
  if (node.attrs().GetInt("groups") != 1 || filters.dim(0) < kFewestFilters)
    return false;
  const Window window = *WindowOf(node);
  const bool has_few_channels = filters.dim(1) <= kFewChannels;
  if (node.is(op::kConv)) {
    return has_few_channels && window.back().dilation == 1 &&
           window.back().kernel * filters.dim(1) >= kLongRun;
  }
  const auto is_apart = [](const WindowAxis& axis) {
    return axis.span() <= axis.stride;
  };
  return has_few_channels ||
         (std::ranges::all_of(window, is_apart) &&
          ElementCount(Field(window, &WindowAxis::kernel)) >= kManyTaps);
}

Kernel PreparePatchProducts(const Node& node, const KernelContext& context) {
  return KernelOf<PatchProducts>(node, context);
}

}  // namespace benday::cpu
