#include "backends/cpu/convolution/winograd.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <type_traits>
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

// The most that a task holds at a time, as measured.
struct Limits {
  int64_t tiles;
  int64_t channels;
  int64_t filters;
};
constexpr Limits kWithKeptFilters = {30, 64, 128};
constexpr int64_t kMostKeptPoints = 1 << 20;

// For tasks that transform the filters themselves.
struct OwnFilters {
  Limits limits;
  int64_t most_bands;  // That do so for filters whose points could be kept.
};

// On AMD's cores with AVX-512, a task may spill into the L3 cache, and
// transforming a filter again can be quicker than fetching its points from
// another core.
OwnFilters OwnFiltersFor(const GemmRoutines& gemm) {
  if (gemm.panel_columns == kWidestPanel && !HasSlowOuterCache()) {
    return {{66, 64, 128}, 6};
  }
  return {{66, 32, 64}, 1};
}

// Each point is a product of [tiles, channels] by [channels, filters]. A task
// is a band of tiles and a block of filters, whose sums stay in the cache while
// it transforms and adds a slice of the channels at a time. The points of few
// filters are instead made once, for all tasks.
template <typename Pixel>  // float, or uint16_t for bf16.
class Winograd {
 public:
  Winograd(const Node& node, int threads)
      : forward_(!node.is(op::kConvInputGrad)),
        is_packed_(node.is(kPackedConv)),
        source_(node.input(0).shape()),
        result_(node.output().shape()),
        depth_(source_[3]),
        columns_(result_[3]),
        tiles_(result_, WinogradSide(node)),
        winograd_(GetWinogradRoutines(tiles_.side())),
        points_(tiles_.points()),
        lanes_(gemm_.panel_columns),
        own_(OwnFiltersFor(gemm_)),
        keeps_filters_(points_ * depth_ * columns_ <= kMostKeptPoints &&
                       tiles_.count() > own_.most_bands * own_.limits.tiles),
        slice_(EvenPiece(depth_, limits().channels, kLineFloats)),
        width_(EvenPiece(columns_, limits().filters, lanes_)),
        blocks_(CeilDiv(columns_, width_)),
        height_(BandHeight(threads)),
        tile_step_(Spread(height_ * slice_)),
        panel_step_(Spread(slice_ * lanes_)),
        sum_step_(Spread(height_ * width_)),
        slices_(CeilDiv(depth_, slice_)),
        kept_(keeps_filters_ ? blocks_ * slices_ : 0,
              static_cast<double>(4 * slice_ * width_), threads),
        tasks_(
            CeilDiv(tiles_.count(), height_) * blocks_,
            static_cast<double>(points_) * GemmCycles(height_, depth_, width_),
            threads),
        zeros_(depth_),
        squares_(layout_.Add<Square<const Pixel>>(height_, tasks_.parts())),
        tile_points_(layout_.Add<float>(points_ * tile_step_, tasks_.parts())),
        filter_points_(layout_.Add<float>(
            width_ / lanes_ * points_ * panel_step_,
            keeps_filters_ ? blocks_ * slices_ : tasks_.parts())),
        // What follows the points takes the results that fall outside the
        // image.
        sums_(
            layout_.Add<float>(points_ * sum_step_ + width_, tasks_.parts())) {
    const Window window = *WindowOf(node);
    top_ = forward_ ? window[0].before : 2 - window[0].before;
    left_ = forward_ ? window[1].before : 2 - window[1].before;
  }

  int64_t scratch_bytes() const { return layout_.bytes(); }

  void Run(const KernelArgs& args) const {
    kept_.Share([&](int, int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        TransformFilters(args, PieceOf(i / slices_, i % slices_),
                         filter_points_.In(args.scratch, i));
      }
    });
    tasks_.Share([&](int part, int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end; ++task) {
        Compute(args, task / blocks_, task % blocks_, part);
      }
    });
  }

 private:
  static constexpr bool kRounds = std::is_same_v<Pixel, uint16_t>;

  // A slice of a block.
  struct Piece {
    int64_t term;
    int64_t terms;
    int64_t column;
    int64_t columns;
  };

  Piece PieceOf(int64_t block, int64_t slice) const {
    return {slice * slice_, std::min(slice_, depth_ - slice * slice_),
            block * width_, std::min(width_, columns_ - block * width_)};
  }

  Limits limits() const {
    return keeps_filters_ ? kWithKeptFilters : own_.limits;
  }

  int64_t BandHeight(int threads) const {
    const int64_t bands = RoundUp(CeilDiv(tiles_.count(), limits().tiles),
                                  CeilDiv(threads, blocks_));
    return RoundUp(CeilDiv(tiles_.count(), bands), kStripRows);
  }

  void TransformFilters(const KernelArgs& args, const Piece& piece,
                        float* points) const {
    const auto* filters = args.in<float>(1);
    for (int64_t column = piece.column; column < piece.column + piece.columns;
         column += lanes_, points += points_ * panel_step_) {
      if (is_packed_) {
        winograd_.filters(
            {filters + column * kTaps * depth_ + piece.term * lanes_,
             depth_ * lanes_, lanes_},
            piece.terms, points, panel_step_);
      } else {
        TransformPlainPanel(filters,
                            {piece.term, piece.terms, column,
                             std::min(lanes_, columns_ - column)},
                            points);
      }
    }
  }

  // The taps of a piece, as the weight holds them.
  Area TapsOf(const float* filters, const Piece& piece) const {
    if (forward_) {
      return {filters + (piece.column * depth_ + piece.term) * kTaps,
              depth_ * kTaps, piece.columns, piece.terms * kTaps};
    }
    return {filters + (piece.term * columns_ + piece.column) * kTaps,
            columns_ * kTaps, piece.terms, piece.columns * kTaps};
  }

  // The input's gradient sums over the filters, and takes the taps backwards.
  void TransformPlainPanel(const float* filters, const Piece& panel,
                           float* points) const {
    constexpr int64_t kTermsAtOnce = 16;
    alignas(kAlignment) std::array<float, kTermsAtOnce * kTaps * kWidestPanel>
        taps;
    if (panel.columns < lanes_) taps.fill(0);
    const TapSteps steps = forward_
                               ? TapSteps{taps.data(), lanes_, kTaps * lanes_}
                               : TapSteps{taps.data() + (kTaps - 1) * lanes_,
                                          -lanes_, kTaps * lanes_};
    for (int64_t first = 0; first < panel.terms; first += kTermsAtOnce) {
      const int64_t terms = std::min(kTermsAtOnce, panel.terms - first);
      const Area from = TapsOf(
          filters, {panel.term + first, terms, panel.column, panel.columns});
      if (forward_) {
        gemm_.transpose(from.data, from.stride, from.rows, from.columns,
                        taps.data(), lanes_);
      }
      for (int64_t term = 0; !forward_ && term < terms; ++term) {
        gemm_.transpose(from.data + term * from.stride, kTaps, panel.columns,
                        kTaps, taps.data() + term * kTaps * lanes_, lanes_);
      }
      (kRounds ? winograd_.rounded_filters : winograd_.filters)(
          steps, terms, points + first * lanes_, panel_step_);
    }
  }

  void TransformTile(const Square<const Pixel>& pixels, const Piece& piece,
                     float* points) const {
    if constexpr (kRounds) {
      winograd_.narrow_tile(pixels, piece.term, piece.terms, points,
                            tile_step_);
    } else {
      winograd_.tile(pixels, piece.term, piece.terms, points, tile_step_);
    }
  }

  void Compute(const KernelArgs& args, int64_t band, int64_t block,
               int part) const {
    const int64_t first = band * height_;
    const int64_t rows = std::min(height_, tiles_.count() - first);
    Square<const Pixel>* squares = squares_.In(args.scratch, part);
    for (int64_t i = 0; i < rows; ++i) {
      const auto [image, row, column] = tiles_.CornerOf(first + i);
      FindSquare({image, row - top_, column - left_}, tiles_.side() + 2,
                 args.in<Pixel>(0), source_, zeros_.data(), squares[i]);
    }

    float* of_tiles = tile_points_.In(args.scratch, part);
    for (int64_t slice = 0; slice < slices_; ++slice) {
      const Piece piece = PieceOf(block, slice);
      for (int64_t i = 0; i < rows; ++i) {
        TransformTile(squares[i], piece, of_tiles + i * slice_);
      }
      AddSlice(args, band, block, slice, part);
    }

    float* sums = sums_.In(args.scratch, part);
    for (int64_t i = 0; i < rows; ++i) {
      Square<float> results;
      FindSquare(tiles_.CornerOf(first + i), tiles_.side(),
                 args.out<float>() + block * width_, result_,
                 sums + points_ * sum_step_, results);
      winograd_.results(sums + i * width_, sum_step_, PieceOf(block, 0).columns,
                        results);
    }
  }

  // What the slice after this one reads: any taps, and its pixels.
  std::array<Area, 2> ReadNext(const KernelArgs& args, int64_t band,
                               int64_t block, int64_t slice) const {
    const int64_t next = (band * blocks_ + block) * slices_ + slice + 1;
    const Piece piece = PieceOf(next / slices_ % blocks_, next % slices_);
    const int64_t tile = next / slices_ / blocks_ * height_;
    constexpr int64_t kPerFloat = kRounds ? 2 : 1;
    return {keeps_filters_ || is_packed_ ? Area()
                                         : TapsOf(args.in<float>(1), piece),
            tiles_.PixelsOf(tile, tile + height_, source_,
                            {args.in<float>(0) + piece.term / kPerFloat,
                             depth_ / kPerFloat, 1, piece.terms / kPerFloat})};
  }

  void AddSlice(const KernelArgs& args, int64_t band, int64_t block,
                int64_t slice, int part) const {
    const int64_t rows = std::min(height_, tiles_.count() - band * height_);
    const Piece piece = PieceOf(block, slice);
    float* filters = filter_points_.In(
        args.scratch, keeps_filters_ ? block * slices_ + slice : part);
    if (!keeps_filters_) TransformFilters(args, piece, filters);
    const auto later = ReadNext(args, band, block, slice);
    for (int64_t p = 0; p < points_; ++p) {
      Prefetches prefetches;
      for (const Area& area : later)
        prefetches.Add(area.Shares(p, p + 1, points_));
      float* sums = sums_.In(args.scratch, part) + p * sum_step_;
      MultiplyRows(
          gemm_,
          {.m = rows,
           .k = piece.terms,
           .n = piece.columns,
           .a = {tile_points_.In(args.scratch, part) + p * tile_step_, slice_},
           .b = {filters + p * panel_step_, lanes_},
           .c = sums,
           .c_stride = width_,
           .addend = {slice > 0 ? sums : nullptr, width_}},
          {kStripRows * slice_, points_ * panel_step_}, prefetches);
    }
  }

  GemmRoutines gemm_ = GetGemmRoutines();
  bool forward_;
  bool is_packed_;
  Shape source_;
  Shape result_;
  int64_t top_ = 0;  // The source's padding.
  int64_t left_ = 0;
  int64_t depth_;    // The channels that are read.
  int64_t columns_;  // Those that are written.
  Tiles tiles_;
  WinogradRoutines winograd_;
  int64_t points_;
  int64_t lanes_;  // The columns of a panel.
  OwnFilters own_;
  bool keeps_filters_;
  int64_t slice_;  // In channels.
  int64_t width_;  // Of a block.
  int64_t blocks_;
  int64_t height_;  // Of a band, in tiles.
  // From one point to the next: of a band, of a panel and of their products.
  int64_t tile_step_;
  int64_t panel_step_;
  int64_t sum_step_;
  int64_t slices_;
  Split kept_;
  Split tasks_;
  std::vector<Pixel> zeros_;  // A pixel of padding.
  host::ScratchLayout layout_;
  host::ScratchArray<Square<const Pixel>> squares_;
  host::ScratchArray<float> tile_points_;
  host::ScratchArray<float> filter_points_;
  host::ScratchArray<float> sums_;
};

Value ResultsOf(const Node& node) {
  return node.is(op::kConvFilterGrad) ? node.input(1) : node.output();
}

// In multiplications for each filter and channel.
int64_t CostOf(const Node& node, int64_t side) {
  // Transforming the filters costs as much as this many more tiles would.
  constexpr int64_t kTilesOfOverhead = 8;
  return PointsOf(side) *
         (Tiles(ResultsOf(node).shape(), side).count() + kTilesOfOverhead);
}

int64_t DirectCostOf(const Node& node) {
  const Value y = ResultsOf(node);
  return kTaps * (y.size() / y.dim(-1));
}

}  // namespace

int64_t WinogradSide(const Node& node) {
  // An error in a result can also flip a ReLU, and so its gradient. Only among
  // this many results is that to be expected of any method.
  constexpr int64_t kManyResults = 1 << 17;
  const bool is_gradient =
      node.is(op::kConvInputGrad) || node.is(op::kConvFilterGrad);
  // Rounded points cannot afford more error, and nor does a small gain repay
  // it.
  const bool is_large =
      (is_gradient || node.output().size() >= kManyResults) &&
      node.input().dtype() != DType::kBF16 &&
      8 * CostOf(node, kLargeSide) < 7 * CostOf(node, kSmallSide);
  return is_large ? kLargeSide : kSmallSide;
}

bool SuitsWinograd(const Node& node) {
  // As measured: with fewer, the transforms cost more than the products save.
  constexpr int64_t kFewestChannels = 32;
  const Value x = node.input(0);
  const Value y = ResultsOf(node);
  const auto is_plain = [](const WindowAxis& axis) {
    return axis.kernel == 3 && axis.stride == 1 && axis.dilation == 1;
  };
  return x.rank() == 4 && node.attrs().GetInt("groups") == 1 &&
         std::ranges::all_of(*WindowOf(node), is_plain) &&
         std::min(x.dim(-1), y.dim(-1)) >= kFewestChannels &&
         CostOf(node, WinogradSide(node)) < DirectCostOf(node);
}

Kernel PrepareWinograd(const Node& node, const KernelContext& context) {
  return KernelOf<Winograd<float>>(node, context);
}

bool SuitsRoundedWinograd(const Node& node) {
  if (node.is(op::kConvFilterGrad) || !SuitsWinograd(node) ||
      WinogradSide(node) != kLargeSide)
    return false;
  const Value y = node.output();
  const auto channels =
      static_cast<double>(std::min(node.input().dim(-1), y.dim(-1)));
  // As measured: a point costs as much as this many terms of the direct sum,
  // and its transforms are shared among the channels.
  const double terms = 2.2 + 96 / channels;
  return terms * static_cast<double>(CostOf(node, WinogradSide(node))) <
         static_cast<double>(DirectCostOf(node));
}

Kernel PrepareRoundedWinograd(const Node& node, const KernelContext& context) {
  return KernelOf<Winograd<uint16_t>>(node, context);
}

}  // namespace benday::cpu
