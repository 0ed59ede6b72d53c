// dw[channel, tap] is the sum, over the windows, of dy times what the tap sees.

#include <algorithm>
#include <array>
#include <cstdint>

#include "backends/cpu/convolution/depthwise.h"
#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/simd/channels.h"
#include "backends/cpu/simd/gemm.h"
#include "backends/cpu/simd/rows.h"
#include "backends/cpu/threads.h"
#include "backends/host/scratch.h"
#include "core/base/rounding.h"
#include "core/base/status.h"
#include "ops/convolution/window.h"

namespace benday::cpu {
namespace {

class DepthwiseGradient {
 public:
  DepthwiseGradient(const Node& node, int threads)
      : channels_(node.output().dim(0)),
        size_(node.output().size()),
        cuts_(CeilDiv(node.input(1).dim(-2),
                      std::max(kPieceFloats / channels_, kFewestWindows))),
        pieces_(node.input(1).size() / channels_ / node.input(1).dim(-2) *
                cuts_),
        shares_(std::min(CeilDiv(pieces_, kFewestPieces), kMostShares)),
        split_(shares_,
               kCyclesPerTerm * static_cast<double>(size_) *
                   static_cast<double>(node.input(1).size()) /
                   static_cast<double>(channels_ * shares_),
               threads),
        sums_(layout_.Add<float>((shares_ + 1) * size_)) {
    std::ranges::copy_backward(*WindowOf(node), axes_.end());
  }

  int64_t scratch_bytes() const { return layout_.bytes(); }

  void Run(const KernelArgs& args) const {
    float* sums = sums_.In(args.scratch);
    split_.Share([&](int, int64_t begin, int64_t end) {
      std::fill(sums + begin * size_, sums + end * size_, 0.0F);
      for (int64_t share = begin; share < end; ++share) {
        for (int64_t piece = pieces_ * share / shares_;
             piece < pieces_ * (share + 1) / shares_; ++piece) {
          AddPiece(args, piece, sums + share * size_);
        }
      }
    });
    float* total = sums + shares_ * size_;
    rows_.sum.columns(sums, nullptr, size_, shares_, size_, total);
    const int64_t taps = size_ / channels_;
    transpose_(total, channels_, taps, channels_, args.out<float>(), taps);
  }

 private:
  // Each share has sums of its own, so the bits do not depend on the threads.
  static constexpr int64_t kFewestPieces = 8;
  static constexpr int64_t kMostShares = 64;
  static constexpr double kCyclesPerTerm = 0.2;

  // Lines are cut into pieces that stay in the caches while the taps pass.
  static constexpr int64_t kPieceFloats = 8 << 10;
  static constexpr int64_t kFewestWindows = 32;

  // For some windows along the last axis. `sums` is [tap, channel].
  void AddPiece(const KernelArgs& args, int64_t piece, float* sums) const {
    const auto& [depth, height, width] = axes_;
    const int64_t line = piece / cuts_;
    const int64_t begin = width.count() * (piece % cuts_) / cuts_;
    const int64_t end = width.count() * (piece % cuts_ + 1) / cuts_;
    const int64_t plane = line / height.count();
    const int64_t image = plane / depth.count();
    const float* dy = args.in<float>(1) + line * width.count() * channels_;
    for (int64_t row = 0; row < depth.kernel * height.kernel; ++row) {
      const int64_t z =
          depth.Position(plane % depth.count(), row / height.kernel);
      const int64_t y =
          height.Position(line % height.count(), row % height.kernel);
      if (z < 0 || z >= depth.size || y < 0 || y >= height.size) continue;
      const float* x =
          args.in<float>(0) +
          ((image * depth.size + z) * height.size + y) * width.size * channels_;
      for (int64_t tap = 0; tap < width.kernel; ++tap) {
        const int64_t first = std::max(width.FirstWindowFrom(tap, 0), begin);
        const int64_t count =
            std::min(width.FirstWindowFrom(tap, width.size), end) - first;
        if (count <= 0) continue;
        sum_({.a = x + width.Position(first, tap) * channels_,
              .b = dy + first * channels_,
              .loops = {{{}, {}, {count, width.stride * channels_, channels_}}},
              .channels = channels_,
              .sums = sums + (row * width.kernel + tap) * channels_,
              .adds = true});
      }
    }
  }

  ChannelRoutine sum_ = GetChannelRoutine();
  RowRoutines rows_ = GetRowRoutines();
  decltype(GemmRoutines::transpose) transpose_ = GetGemmRoutines().transpose;
  std::array<WindowAxis, kMaxSpatialAxes> axes_;
  int64_t channels_;
  int64_t size_;    // Of all the filters.
  int64_t cuts_;    // The pieces of a line.
  int64_t pieces_;  // Of all the images.
  int64_t shares_;
  Split split_;
  host::ScratchLayout layout_;
  host::ScratchArray<float> sums_;
};

}  // namespace

Kernel PrepareDepthwiseGradient(const Node& node,
                                const KernelContext& context) {
  return KernelOf<DepthwiseGradient>(node, context);
}

}  // namespace benday::cpu
