#include "backends/cpu/convolution/tap_products.h"

#include <algorithm>
#include <cstdint>
#include <vector>

#include "backends/cpu/gemm/gemm.h"
#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/threads.h"
#include "backends/host/scratch.h"
#include "core/base/rounding.h"
#include "core/base/status.h"
#include "ops/convolution/window.h"

namespace benday::cpu {
namespace {

constexpr int32_t kPadding = -1;

// The pixels of one image.
int64_t PixelsOf(Value images) {
  return images.size() / images.dim(0) / images.dim(-1);
}

// For each tap and each pixel of the result, the pixel that it reads.
std::vector<int32_t> SourcesOf(const Node& node) {
  const WindowWalker walker(*WindowOf(node));
  const bool forward = !node.is(op::kConvInputGrad);
  const int64_t pixels = PixelsOf(node.output());
  std::vector<int32_t> sources(walker.tap_count() * pixels, kPadding);
  for (int64_t window = 0; window < walker.window_count(); ++window) {
    walker.ForEachTapOf(window, [&](int64_t, int64_t tap, int64_t position) {
      sources[tap * pixels + (forward ? window : position)] =
          static_cast<int32_t>(forward ? position : window);
    });
  }
  return sources;
}

// A task is a band of the result's pixels and a block of its channels, whose
// sums stay in the L2 cache while the taps pass.
class TapProducts {
 public:
  TapProducts(const Node& node, int threads)
      : forward_(!node.is(op::kConvInputGrad)),
        is_packed_(node.is(kPackedConv)),
        depth_(node.input(0).dim(-1)),
        columns_(node.output().dim(-1)),
        taps_(node.input(1).size() / depth_ / columns_),
        source_pixels_(PixelsOf(node.input(0))),
        pixels_(PixelsOf(node.output())),
        rows_(node.output().size() / columns_),
        panels_(CeilDiv(columns_, routines_.panel_columns)),
        width_(BlockWidth()),
        blocks_(CeilDiv(columns_, width_)),
        bands_(Bands(threads)),
        sources_(SourcesOf(node)),
        packing_(panels_,
                 static_cast<double>(taps_ * depth_ * routines_.panel_columns),
                 threads),
        tasks_(bands_ * blocks_,
               GemmCycles(rows_ / bands_, taps_ * depth_, width_), threads),
        filters_(layout_.Add<float>(
            is_packed_ ? 0 : blocks_ * taps_ * depth_ * width_)),
        // One more row takes what a short strip computes in vain.
        sums_(layout_.Add<float>((CeilDiv(rows_, bands_) + 1) * width_,
                                 tasks_.parts())) {}

  int64_t scratch_bytes() const { return layout_.bytes(); }

  void Run(const KernelArgs& args) const {
    if (!is_packed_) {
      packing_.Share([&](int, int64_t begin, int64_t end) {
        for (int64_t panel = begin; panel < end; ++panel) Pack(args, panel);
      });
    }
    tasks_.Share([&](int part, int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end; ++task) {
        Compute(args, sums_.In(args.scratch, part), task / bands_,
                task % bands_);
      }
    });
  }

 private:
  int64_t BlockWidth() const {
    constexpr int64_t kWidest = 64;
    const int64_t panels =
        std::min(BlockSize() / depth_, kWidest) / routines_.panel_columns;
    return std::clamp<int64_t>(panels, 1, panels_) * routines_.panel_columns;
  }

  int64_t Bands(int threads) const {
    constexpr int64_t kFewestRows = 48;
    constexpr int64_t kMostRows = 400;
    constexpr int64_t kTasksEach = 4;
    return std::max(
        CeilDiv(rows_, kMostRows),
        std::min(CeilDiv(kTasksEach * threads, blocks_), rows_ / kFewestRows));
  }

  // In the form kTapPanels, as the weight is or as Pack() has left it.
  const float* FiltersOf(const KernelArgs& args, int64_t block,
                         int64_t tap) const {
    return (is_packed_ ? args.in<float>(1) : filters_.In(args.scratch)) +
           (block * width_ * taps_ + tap * routines_.panel_columns) * depth_;
  }

  void Pack(const KernelArgs& args, int64_t panel) const {
    const int64_t lanes = routines_.panel_columns;
    const int64_t column = panel * lanes;
    const int64_t count = std::min(lanes, columns_ - column);
    const int64_t column_step = forward_ ? depth_ * taps_ : taps_;
    const int64_t term_step = forward_ ? taps_ : columns_ * taps_;
    const int64_t tap_stride = depth_ * lanes;
    const float* from = args.in<float>(1) + column * column_step;
    float* to = filters_.In(args.scratch) + column * taps_ * depth_;
    for (int64_t term = 0; term < depth_; ++term) {
      for (int64_t tap = 0; tap < taps_; ++tap) {
        const float* taps = from + term * term_step + tap;
        float* line = to + tap * tap_stride + term * lanes;
#pragma GCC unroll 16
        for (int64_t j = 0; j < count; ++j) line[j] = taps[j * column_step];
        if (count < lanes) std::fill(line + count, line + lanes, 0.0F);
      }
    }
  }

  void Compute(const KernelArgs& args, float* sums, int64_t block,
               int64_t band) const {
    const int64_t begin = rows_ * band / bands_;
    const int64_t end = rows_ * (band + 1) / bands_;
    const int64_t count = std::min(width_, columns_ - block * width_);
    std::fill_n(sums, (end - begin + 1) * width_, 0.0F);
    for (int64_t tap = 0; tap < taps_; ++tap) {
      AddTap(args, tap, FiltersOf(args, block, tap), count, begin, end, sums);
    }
    for (int64_t row = begin; row < end; ++row) {
      std::copy_n(sums + (row - begin) * width_, count,
                  args.out<float>() + row * columns_ + block * width_);
    }
  }

  void AddTap(const KernelArgs& args, int64_t tap, const float* filters,
              int64_t count, int64_t begin, int64_t end, float* sums) const {
    const int32_t* sources = sources_.data() + tap * pixels_;
    const float* image =
        args.in<float>(0) + begin / pixels_ * source_pixels_ * depth_;
    int64_t pixel = begin % pixels_;
    int64_t row = begin;
    // Gives the next rows that this tap adds to, or false if there are none.
    const auto gather = [&](ScatteredStrip& strip) {
      int64_t found = 0;
      for (; row < end && found < kStripRows; ++row) {
        if (sources[pixel] != kPadding) {
          strip.a[found] = image + sources[pixel] * depth_;
          strip.c[found++] = sums + (row - begin) * width_;
        }
        if (++pixel < pixels_) continue;
        pixel = 0;
        image += source_pixels_ * depth_;
      }
      std::fill(strip.a.begin() + found, strip.a.end(), strip.a[0]);
      std::fill(strip.c.begin() + found, strip.c.end(),
                sums + (end - begin) * width_);
      return found > 0;
    };

    // The next tap's filters come in the first half of the strips, since
    // padding may leave no more.
    const int64_t lanes = routines_.panel_columns;
    const int64_t panel_step = taps_ * depth_ * lanes;
    const int64_t shares = CeilDiv(end - begin, 2 * kStripRows);
    ScatteredStrip next = {depth_, count, filters, panel_step};
    for (int64_t share = 0, more = gather(next); more; ++share) {
      const ScatteredStrip strip = next;
      more = gather(next);
      Prefetches prefetches;
      for (const float* a : next.a) prefetches.Add({a, 0, more, depth_});
      if (share < shares && tap + 1 < taps_) {
        const int64_t first = depth_ * share / shares;
        prefetches.Add({filters + (depth_ + first) * lanes, panel_step,
                        CeilDiv(count, lanes),
                        (depth_ * (share + 1) / shares - first) * lanes});
      }
      routines_.multiply_scattered(strip, prefetches);
    }
  }

  GemmRoutines routines_ = GetGemmRoutines();
  bool forward_;
  bool is_packed_;
  int64_t depth_;    // The channels that are read.
  int64_t columns_;  // Those that are written.
  int64_t taps_;
  int64_t source_pixels_;
  int64_t pixels_;
  int64_t rows_;  // The result's pixels, of all images.
  int64_t panels_;
  int64_t width_;  // Of a block.
  int64_t blocks_;
  int64_t bands_;
  std::vector<int32_t> sources_;
  Split packing_;
  Split tasks_;
  host::ScratchLayout layout_;
  host::ScratchArray<float> filters_;
  host::ScratchArray<float> sums_;
};

}  // namespace

bool SuitsTapProducts(const Node& node) {
  // As measured: shorter sums spend too long on loading and storing results.
  constexpr int64_t kFewestChannels = 256;
  constexpr int64_t kMostSources = 1 << 14;
  const Value filters = node.input(1);
  const int64_t taps = filters.size() / filters.dim(0) / filters.dim(1);
  return node.attrs().GetInt("groups") == 1 &&
         node.input(0).dim(-1) >= kFewestChannels &&
         std::max(PixelsOf(node.input(0)), PixelsOf(node.output())) <=
             kMostSources / taps;
}

Kernel PrepareTapProducts(const Node& node, const KernelContext& context) {
  return KernelOf<TapProducts>(node, context);
}

}  // namespace benday::cpu
