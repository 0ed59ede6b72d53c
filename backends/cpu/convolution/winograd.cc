#include "backends/cpu/convolution/winograd.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

#include "backends/cpu/convolution/winograd_tiles.h"
#include "backends/cpu/gemm/gemm.h"
#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/simd/winograd.h"
#include "backends/cpu/threads.h"
#include "backends/host/scratch.h"
#include "core/base/rounding.h"
#include "ops/convolution/window.h"

namespace benday::cpu {
namespace {

constexpr int64_t kWidestPanel = 64;

// Each point is a product of [tiles, channels] by [channels, filters].
// Whichever of the two factors is smaller is transformed first, and kept whole.
// A task then transforms a band of tiles or a block of filters, and uses it
// while it is in the cache.
class Winograd {
 public:
  Winograd(const Node& node, int threads)
      : forward_(!node.is(op::kConvInputGrad)),
        is_packed_(node.is(kPackedConv)),
        source_(node.input(0).shape()),
        result_(node.output().shape()),
        depth_(source_[3]),
        columns_(result_[3]),
        squares_(result_),
        tiles_(squares_.count()),
        keeps_filters_(columns_ <= tiles_),
        height_(BandHeight(threads)),
        width_(BlockWidth()),
        bands_(CeilDiv(tiles_, height_)),
        blocks_(CeilDiv(columns_, width_)),
        tile_stride_(Spread(depth_)),
        band_step_(Spread(height_ * tile_stride_)),
        panel_step_(Spread(depth_ * gemm_.panel_columns)),
        sum_step_(Spread(height_ * width_)),
        kept_(keeps_filters_ ? blocks_ : bands_,
              static_cast<double>(2 * depth_ *
                                  (keeps_filters_ ? width_ : height_)),
              threads),
        tasks_(keeps_filters_ ? bands_ : blocks_,
               kPoints * (keeps_filters_ ? GemmCycles(height_, depth_, columns_)
                                         : GemmCycles(tiles_, depth_, width_)),
               threads),
        zeros_(depth_),
        band_points_(layout_.Add<float>(
            kPoints * band_step_, keeps_filters_ ? tasks_.parts() : bands_)),
        block_points_(layout_.Add<float>(
            width_ / gemm_.panel_columns * kPoints * panel_step_,
            keeps_filters_ ? blocks_ : tasks_.parts())),
        // What follows the points takes the results that fall outside the
        // image.
        sums_(
            layout_.Add<float>(kPoints * sum_step_ + width_, tasks_.parts())) {
    const Window window = *WindowOf(node);
    top_ = forward_ ? window[0].before : 2 - window[0].before;
    left_ = forward_ ? window[1].before : 2 - window[1].before;
  }

  int64_t scratch_bytes() const { return layout_.bytes(); }

  void Run(const KernelArgs& args) const {
    kept_.Share([&](int, int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        keeps_filters_ ? TransformBlock(args, i, i) : TransformBand(args, i, i);
      }
    });
    tasks_.Share([&](int part, int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end; ++task) {
        if (keeps_filters_) {
          TransformBand(args, task, part);
          for (int64_t block = 0; block < blocks_; ++block)
            Compute(args, task, block, part);
        } else {
          TransformBlock(args, task, part);
          for (int64_t band = 0; band < bands_; ++band)
            Compute(args, band, task, part);
        }
      }
    });
  }

 private:
  int64_t BandHeight(int threads) const {
    constexpr int64_t kMostTiles = 36;  // Their points stay in the L2 cache.
    const int64_t bands =
        RoundUp(CeilDiv(tiles_, kMostTiles), keeps_filters_ ? threads : 1);
    return RoundUp(CeilDiv(tiles_, bands), kStripRows);
  }

  int64_t BlockWidth() const {
    const int64_t widest = keeps_filters_ ? kWidestPanel : kLineFloats;
    return RoundUp(std::min(columns_, widest), gemm_.panel_columns);
  }

  void TransformBand(const KernelArgs& args, int64_t band,
                     int64_t place) const {
    float* points = band_points_.In(args.scratch, place);
    const int64_t count = std::min(height_, tiles_ - band * height_);
    for (int64_t i = 0; i < RoundUp(count, kStripRows); ++i) {
      // Spare rows of the last strip repeat a tile.
      Tiles::Corner corner =
          squares_.CornerOf(band * height_ + std::min(i, count - 1));
      corner.row -= top_;
      corner.column -= left_;
      winograd_.tile(
          SquareAt<4>(corner, args.in<float>(0), source_, zeros_.data()),
          depth_, points + i * tile_stride_, band_step_);
    }
  }

  void TransformBlock(const KernelArgs& args, int64_t block,
                      int64_t place) const {
    const int64_t lanes = gemm_.panel_columns;
    float* points = block_points_.In(args.scratch, place);
    const int64_t end = std::min((block + 1) * width_, columns_);
    for (int64_t column = block * width_; column < end;
         column += lanes, points += kPoints * panel_step_) {
      if (is_packed_) {
        winograd_.filters({args.in<float>(1) + column * kTaps * depth_,
                           depth_ * lanes, lanes},
                          depth_, points, panel_step_);
      } else {
        TransformPlainPanel(args.in<float>(1), column, points);
      }
    }
  }

  // The input's gradient sums over the filters, and takes the taps backwards.
  void TransformPlainPanel(const float* filters, int64_t column,
                           float* points) const {
    constexpr int64_t kTermsAtOnce = 16;
    const int64_t lanes = gemm_.panel_columns;
    const int64_t count = std::min(lanes, columns_ - column);
    std::array<float, kTermsAtOnce * kTaps * kWidestPanel> taps;
    if (count < lanes) taps.fill(0);
    const TapSteps steps = forward_
                               ? TapSteps{taps.data(), lanes, kTaps * lanes}
                               : TapSteps{taps.data() + (kTaps - 1) * lanes,
                                          -lanes, kTaps * lanes};
    for (int64_t first = 0; first < depth_; first += kTermsAtOnce) {
      const int64_t terms = std::min(kTermsAtOnce, depth_ - first);
      if (forward_) {
        gemm_.transpose(filters + (column * depth_ + first) * kTaps,
                        depth_ * kTaps, count, terms * kTaps, taps.data(),
                        lanes);
      }
      for (int64_t term = 0; !forward_ && term < terms; ++term) {
        gemm_.transpose(filters + ((first + term) * columns_ + column) * kTaps,
                        kTaps, count, kTaps, taps.data() + term * kTaps * lanes,
                        lanes);
      }
      winograd_.filters(steps, terms, points + first * lanes, panel_step_);
    }
  }

  void Compute(const KernelArgs& args, int64_t band, int64_t block,
               int part) const {
    const float* tiles =
        band_points_.In(args.scratch, keeps_filters_ ? part : band);
    const float* filters =
        block_points_.In(args.scratch, keeps_filters_ ? block : part);
    float* sums = sums_.In(args.scratch, part);
    const int64_t lanes = gemm_.panel_columns;
    const int64_t rows = std::min(height_, tiles_ - band * height_);
    const int64_t count = std::min(width_, columns_ - block * width_);
    const int64_t panels = CeilDiv(count, lanes);
    for (int64_t p = 0; p < kPoints; ++p) {
      Prefetches prefetches;
      if (p + 1 < kPoints) {
        prefetches.Add(
            keeps_filters_
                ? Area{filters + (p + 1) * panel_step_, kPoints * panel_step_,
                       panels, depth_ * lanes}
                : Stretch(tiles + (p + 1) * band_step_, 0, band_step_));
      }
      gemm_.multiply({.m = RoundUp(rows, kStripRows),
                      .k = depth_,
                      .n = panels * lanes,
                      .a = {tiles + p * band_step_, tile_stride_},
                      .b = {filters + p * panel_step_, lanes},
                      .c = sums + p * sum_step_,
                      .c_stride = width_},
                     {kStripRows * tile_stride_, kPoints * panel_step_},
                     prefetches);
    }

    for (int64_t i = 0; i < rows; ++i) {
      winograd_.results(sums + i * width_, sum_step_, count,
                        SquareAt<2>(squares_.CornerOf(band * height_ + i),
                                    args.out<float>() + block * width_, result_,
                                    sums + kPoints * sum_step_));
    }
  }

  GemmRoutines gemm_ = GetGemmRoutines();
  WinogradRoutines winograd_ = GetWinogradRoutines();
  bool forward_;
  bool is_packed_;
  Shape source_;
  Shape result_;
  int64_t top_ = 0;  // The source's padding.
  int64_t left_ = 0;
  int64_t depth_;    // The channels that are read.
  int64_t columns_;  // Those that are written.
  Tiles squares_;
  int64_t tiles_;  // How many.
  bool keeps_filters_;
  int64_t height_;  // Of a band, in tiles.
  int64_t width_;   // Of a block.
  int64_t bands_;
  int64_t blocks_;
  int64_t tile_stride_;
  // From one point to the next: of a band, of a panel and of their products.
  int64_t band_step_;
  int64_t panel_step_;
  int64_t sum_step_;
  Split kept_;
  Split tasks_;
  std::vector<float> zeros_;  // A pixel of padding.
  host::ScratchLayout layout_;
  host::ScratchArray<float> band_points_;
  host::ScratchArray<float> block_points_;
  host::ScratchArray<float> sums_;
};

}  // namespace

bool SuitsWinograd(const Node& node) {
  // As measured: with fewer, the transforms cost more than the products save.
  constexpr int64_t kFewestChannels = 32;
  // Transforming the filters costs as much as this many more tiles would.
  constexpr int64_t kTilesOfOverhead = 6;
  const Value x = node.input(0);
  const Value y = node.is(op::kConvFilterGrad) ? node.input(1) : node.output();
  const auto is_plain = [](const WindowAxis& axis) {
    return axis.kernel == 3 && axis.stride == 1 && axis.dilation == 1;
  };
  return x.rank() == 4 && node.attrs().GetInt("groups") == 1 &&
         std::ranges::all_of(*WindowOf(node), is_plain) &&
         std::min(x.dim(-1), y.dim(-1)) >= kFewestChannels &&
         kPoints * (RoundUp(Tiles(y.shape()).count(), kStripRows) +
                    kTilesOfOverhead) <
             kTaps * (y.size() / y.dim(-1));
}

Kernel PrepareWinograd(const Node& node, const KernelContext& context) {
  return KernelOf<Winograd>(node, context);
}

}  // namespace benday::cpu
