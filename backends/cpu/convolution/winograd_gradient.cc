// The gradient of 3x3 filters. Each point is a product of [filters, tiles] by
// [tiles, channels]. A task sums one block of all points while they stay in its
// cache, and transforms for itself the few channels and filters that it reads.
//
// From operands of bf16, two tiles make one step of a product, so their points
// are rounded too. No other result depends on this one, so that error stays
// small.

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
constexpr int64_t kMostFilters = 132;
constexpr int64_t kMostChannels = 64;
constexpr int64_t kMostSteps = 48;

class WinogradGradient {
 public:
  WinogradGradient(const Node& node, int threads)
      : gemm_(GetGemmRoutines(node.input().dtype() == DType::kBF16
                                  ? Factors::kRounded
                                  : Factors::kExact)),
        x_(node.input(0).shape()),
        dy_(node.input(1).shape()),
        window_(*WindowOf(node)),
        channels_(x_[3]),
        filters_(dy_[3]),
        tiles_(dy_, WinogradSide(node)),
        winograd_(GetWinogradRoutines(tiles_.side())),
        point_count_(tiles_.points()),
        steps_(gemm_.Steps(tiles_.count())),
        height_(EvenPiece(filters_, kMostFilters, kStripRows)),
        width_(EvenPiece(channels_, kMostChannels, gemm_.panel_columns)),
        blocks_across_(CeilDiv(channels_, width_)),
        blocks_(CeilDiv(filters_, height_) * blocks_across_),
        shares_(Shares(threads)),
        dy_stride_(Spread(height_)),
        x_stride_(Spread(width_)),
        dy_step_(Spread(kMostSteps * dy_stride_)),
        x_step_(Spread(kMostSteps * x_stride_)),
        sum_step_(Spread(height_ * width_)),
        tasks_(shares_ * blocks_,
               static_cast<double>(point_count_) *
                   GemmCycles(height_, steps_ / shares_, width_),
               threads),
        rows_(filters_, static_cast<double>(shares_ * channels_), threads),
        zeros_(std::max(filters_, channels_)),
        narrow_zeros_(zeros_.size()),
        points_(layout_.Add<float>(point_count_ * (dy_step_ + x_step_),
                                   tasks_.parts())),
        sums_(layout_.Add<float>(point_count_ * sum_step_, tasks_.parts())),
        later_shares_(
            layout_.Add<float>(filters_ * channels_ * kTaps, shares_ - 1)) {}

  int64_t scratch_bytes() const { return layout_.bytes(); }

  void Run(const KernelArgs& args) const {
    tasks_.Share([&](int part, Claims& claims) {
      // Products also read what lies beside a narrow block, and discard the
      // results. Stale bytes could be subnormal, and so slow.
      std::fill_n(points_.In(args.scratch, part),
                  point_count_ * (dy_step_ + x_step_), 0.0F);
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
    const int64_t most = std::max<int64_t>(steps_ / kMostSteps / 4, 1);
    return threads == 1
               ? 1
               : std::min(CeilDiv(kTasksPerThread * threads, blocks_), most);
  }

  // Some channels of an operand, and where their first point goes.
  struct Piece {
    int64_t first;
    int64_t count;
    float* points;
  };

  Tiles::Corner InputCorner(Tiles::Corner corner) const {
    return {corner.image, corner.row - window_[0].before,
            corner.column - window_[1].before};
  }

  void Transform(const KernelArgs& args, int64_t tile, const Piece& dy,
                 const Piece& x) const {
    const Tiles::Corner corner = tiles_.CornerOf(tile);
    Square<const float> pixels;
    FindSquare(corner, tiles_.side(), args.in<float>(1), dy_, zeros_.data(),
               pixels);
    winograd_.result_gradients(pixels, dy.first, dy.count, dy.points, dy_step_);
    FindSquare(InputCorner(corner), tiles_.side() + 2, args.in<float>(0), x_,
               zeros_.data(), pixels);
    winograd_.tile(pixels, x.first, x.count, x.points, x_step_);
  }

  void TransformPair(const KernelArgs& args, int64_t step, const Piece& dy,
                     const Piece& x) const {
    const uint16_t* zeros = narrow_zeros_.data();
    TwoSquares gradients;
    TwoSquares pixels;
    for (const int i : {0, 1}) {
      if (2 * step + i == tiles_.count()) {
        gradients[i].fill(zeros);
        pixels[i].fill(zeros);
        continue;
      }
      const Tiles::Corner corner = tiles_.CornerOf(2 * step + i);
      FindSquare(corner, kSmallSide, args.in<uint16_t>(1) + dy.first, dy_,
                 zeros, gradients[i]);
      FindSquare(InputCorner(corner), kSmallSide + 2,
                 args.in<uint16_t>(0) + x.first, x_, zeros, pixels[i]);
    }
    winograd_.paired_result_gradients(gradients, dy.count, dy.points, dy_step_);
    winograd_.paired_tiles(pixels, x.count, x.points, x_step_);
  }

  // What some steps read of the operand `input`.
  Area PixelsOf(const KernelArgs& args, int input, int64_t begin, int64_t end,
                int64_t channel, int64_t channels) const {
    const int64_t per_float = gemm_.has_pairs ? 2 : 1;
    const Shape& shape = input == 0 ? x_ : dy_;
    return tiles_.PixelsOf(begin * per_float, end * per_float, shape,
                           {args.in<float>(input) + channel / per_float,
                            shape[3] / per_float, 1, channels / per_float});
  }

  void Compute(const KernelArgs& args, int64_t share, int64_t block,
               int part) const {
    const int64_t filter = block / blocks_across_ * height_;
    const int64_t channel = block % blocks_across_ * width_;
    const int64_t rows = std::min(height_, filters_ - filter);
    const int64_t columns = std::min(width_, channels_ - channel);
    float* of_dy = points_.In(args.scratch, part);
    float* of_x = of_dy + point_count_ * dy_step_;
    float* sums = sums_.In(args.scratch, part);

    const int64_t begin = steps_ * share / shares_;
    const int64_t end = steps_ * (share + 1) / shares_;
    const int64_t band = EvenPiece(end - begin, kMostSteps, 1);
    for (int64_t first = begin; first < end; first += band) {
      const int64_t count = std::min(band, end - first);
      for (int64_t i = 0; i < count; ++i) {
        const Piece dy = {filter, rows, of_dy + i * dy_stride_};
        const Piece x = {channel, columns, of_x + i * x_stride_};
        gemm_.has_pairs ? TransformPair(args, first + i, dy, x)
                        : Transform(args, first + i, dy, x);
      }
      const int64_t next = first + band;
      const std::array later = {
          PixelsOf(args, 0, next, next + band, channel, columns),
          PixelsOf(args, 1, next, next + band, filter, rows)};
      for (int64_t p = 0; p < point_count_; ++p) {
        Prefetches prefetches;
        for (const Area& area : later)
          prefetches.Add(area.Shares(p, p + 1, point_count_));
        float* c = sums + p * sum_step_;
        MultiplyRows(gemm_,
                     {.m = rows,
                      .k = count,
                      .n = columns,
                      .a = {of_dy + p * dy_step_, dy_stride_, true},
                      .b = {of_x + p * x_step_, x_stride_},
                      .c = c,
                      .c_stride = width_,
                      .addend = {first > begin ? c : nullptr, width_}},
                     {kStripRows, gemm_.panel_columns}, prefetches);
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

  GemmRoutines gemm_;
  Shape x_;
  Shape dy_;
  Window window_;
  int64_t channels_;
  int64_t filters_;
  Tiles tiles_;
  WinogradRoutines winograd_;
  int64_t point_count_;
  int64_t steps_;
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
  std::vector<uint16_t> narrow_zeros_;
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
