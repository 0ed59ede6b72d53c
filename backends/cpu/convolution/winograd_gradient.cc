// The gradient of 3x3 filters. Each point is a product of [filters, tiles] by
// [tiles, channels]. A task sums one block of all 16 while they stay in its
// cache, and transforms for itself the few channels and filters that it reads.

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

#include "backends/cpu/convolution/winograd.h"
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

// Of a block, and of the band of tiles that is added to it at a time.
constexpr int64_t kMostFilters = 66;
constexpr int64_t kMostChannels = 64;
constexpr int64_t kMostTiles = 48;

// The size of the fewest equal pieces of at most `most`.
int64_t EvenPiece(int64_t size, int64_t most, int64_t multiple) {
  return RoundUp(CeilDiv(size, CeilDiv(size, most)), multiple);
}

class WinogradGradient {
 public:
  WinogradGradient(const Node& node, int threads)
      : x_(node.input(0).shape()),
        dy_(node.input(1).shape()),
        window_(*WindowOf(node)),
        channels_(x_[3]),
        filters_(dy_[3]),
        tiles_(dy_),
        height_(EvenPiece(filters_, kMostFilters, kStripRows)),
        width_(EvenPiece(channels_, kMostChannels, gemm_.panel_columns)),
        blocks_across_(CeilDiv(channels_, width_)),
        blocks_(CeilDiv(filters_, height_) * blocks_across_),
        shares_(Shares(threads)),
        dy_stride_(Spread(height_)),
        x_stride_(Spread(width_)),
        dy_step_(Spread(kMostTiles * dy_stride_)),
        x_step_(Spread(kMostTiles * x_stride_)),
        sum_step_(Spread(height_ * width_)),
        tasks_(shares_ * blocks_,
               kPoints * GemmCycles(height_, tiles_.count() / shares_, width_),
               threads),
        rows_(filters_, static_cast<double>(shares_ * channels_), threads),
        zeros_(std::max(height_, width_)),
        points_(
            layout_.Add<float>(kPoints * (dy_step_ + x_step_), tasks_.parts())),
        sums_(layout_.Add<float>(kPoints * sum_step_, tasks_.parts())),
        later_shares_(layout_.Add<float>(node.output().size(), shares_ - 1)) {}

  int64_t scratch_bytes() const { return layout_.bytes(); }

  void Run(const KernelArgs& args) const {
    tasks_.Share([&](int part, Claims& claims) {
      // Products also read what lies beside a narrow block, and discard the
      // results. Stale bytes could be subnormal, and so slow.
      std::fill_n(points_.In(args.scratch, part),
                  kPoints * (dy_step_ + x_step_), 0.0F);
      while (claims.Next()) {
        for (int64_t task = claims.begin(); task < claims.end(); ++task) {
          Compute(args, task / blocks_, task % blocks_, part);
        }
      }
    });
    if (shares_ == 1) return;
    const int64_t row = channels_ * kTaps;
    rows_.Share([&](int, int64_t begin, int64_t end) {
      auto* total = args.out<float>();
      for (int64_t share = 1; share < shares_; ++share) {
        const float* terms = later_shares_.In(args.scratch, share - 1);
#pragma omp simd
        for (int64_t i = begin * row; i < end * row; ++i) total[i] += terms[i];
      }
    });
  }

 private:
  // With few blocks, threads divide the tiles too.
  int64_t Shares(int threads) const {
    constexpr int64_t kTasksPerThread = 4;
    const int64_t most = std::max<int64_t>(tiles_.count() / kMostTiles / 4, 1);
    return threads == 1
               ? 1
               : std::min(CeilDiv(kTasksPerThread * threads, blocks_), most);
  }

  void Compute(const KernelArgs& args, int64_t share, int64_t block,
               int part) const {
    const int64_t filter = block / blocks_across_ * height_;
    const int64_t channel = block % blocks_across_ * width_;
    const int64_t rows = std::min(height_, filters_ - filter);
    const int64_t columns = std::min(width_, channels_ - channel);
    float* of_dy = points_.In(args.scratch, part);
    float* of_x = of_dy + kPoints * dy_step_;
    float* sums = sums_.In(args.scratch, part);

    const int64_t begin = tiles_.count() * share / shares_;
    const int64_t end = tiles_.count() * (share + 1) / shares_;
    const int64_t band = EvenPiece(end - begin, kMostTiles, 1);
    for (int64_t first = begin; first < end; first += band) {
      const int64_t count = std::min(band, end - first);
      for (int64_t i = 0; i < count; ++i) {
        Tiles::Corner corner = tiles_.CornerOf(first + i);
        winograd_.result_gradients(
            SquareAt<2>(corner, args.in<float>(1) + filter, dy_, zeros_.data()),
            rows, of_dy + i * dy_stride_, dy_step_);
        corner.row -= window_[0].before;
        corner.column -= window_[1].before;
        winograd_.tile(
            SquareAt<4>(corner, args.in<float>(0) + channel, x_, zeros_.data()),
            columns, of_x + i * x_stride_, x_step_);
      }
      for (int64_t p = 0; p < kPoints; ++p) {
        float* c = sums + p * sum_step_;
        gemm_.multiply({.m = RoundUp(rows, kStripRows),
                        .k = count,
                        .n = RoundUp(columns, gemm_.panel_columns),
                        .a = {of_dy + p * dy_step_, dy_stride_, true},
                        .b = {of_x + p * x_step_, x_stride_},
                        .c = c,
                        .c_stride = width_,
                        .addend = {first > begin ? c : nullptr, width_}},
                       {kStripRows, gemm_.panel_columns}, Prefetches());
      }
    }

    float* dw = share == 0 ? args.out<float>()
                           : later_shares_.In(args.scratch, share - 1);
    std::array<float, kTaps * kMostChannels> taps;
    for (int64_t i = 0; i < rows; ++i) {
      winograd_.filter_gradients(sums + i * width_, sum_step_, columns,
                                 taps.data(), kMostChannels);
      gemm_.transpose(taps.data(), kMostChannels, kTaps, columns,
                      dw + ((filter + i) * channels_ + channel) * kTaps, kTaps);
    }
  }

  GemmRoutines gemm_ = GetGemmRoutines();
  WinogradRoutines winograd_ = GetWinogradRoutines();
  Shape x_;
  Shape dy_;
  Window window_;
  int64_t channels_;
  int64_t filters_;
  Tiles tiles_;
  int64_t height_;  // Of a block, in filters.
  int64_t width_;   // In channels.
  int64_t blocks_across_;
  int64_t blocks_;
  int64_t shares_;  // Of the tiles.
  // From one tile to the next, and from one point to the next.
  int64_t dy_stride_;
  int64_t x_stride_;
  int64_t dy_step_;
  int64_t x_step_;
  int64_t sum_step_;
  Split tasks_;
  Split rows_;
  std::vector<float> zeros_;  // A pixel of padding.
  host::ScratchLayout layout_;
  host::ScratchArray<float> points_;
  host::ScratchArray<float> sums_;
  host::ScratchArray<float> later_shares_;
};

}  // namespace

Kernel PrepareWinogradGradient(const Node& node, const KernelContext& context) {
  return KernelOf<WinogradGradient>(node, context);
}

}  // namespace benday::cpu
