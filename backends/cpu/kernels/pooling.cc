// max_pool and its gradient, on images whose channels are last.

#include <algorithm>
#include <cstdint>

#include "backends/cpu/kernels/halves.h"
#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/simd/lanewise.h"
#include "backends/cpu/simd/rows.h"
#include "backends/cpu/threads.h"
#include "backends/host/scratch.h"
#include "core/base/rounding.h"
#include "core/base/status.h"
#include "ops/convolution/window.h"

namespace benday::cpu {
namespace {

struct Pool {
  explicit Pool(const Node& node)
      : walker(*WindowOf(node)),
        images(node.input().dim(0)),
        channels(node.input().dim(-1)),
        max(std::ranges::find(GetLaneRoutines().ops, op::kMax, &LaneOp::op)
                ->function) {}

  double WindowCycles() const {
    return static_cast<double>(walker.tap_count() * (40 + channels)) / 4;
  }

  // Of the first `count` channels from `image`. Zeros if all is padding.
  void Maxima(const float* image, int64_t window, int64_t count,
              float* y) const {
    const float* best = nullptr;
    walker.ForEachTapOf(window, [&](int64_t, int64_t, int64_t position) {
      const float* pixel = image + position * channels;
      max(best != nullptr ? best : pixel, pixel, nullptr, y, count);
      best = y;
    });
    if (best == nullptr) std::fill_n(y, count, 0.0F);
  }

  WindowWalker walker;
  int64_t images;
  int64_t channels;
  LaneFunction max;
};

Kernel PrepareForward(const Node& node, const KernelContext& context) {
  const Pool pool(node);
  const int64_t windows = pool.walker.window_count();
  const int64_t image_size = pool.walker.image_size() * pool.channels;
  const Split split(pool.images * windows, pool.WindowCycles(),
                    context.threads);
  return {[=](const KernelArgs& args) {
    split.Share([&](int, int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        pool.Maxima(args.in<float>() + i / windows * image_size, i % windows,
                    pool.channels, args.out<float>() + i * pool.channels);
      }
    });
    return absl::OkStatus();
  }};
}

// Windows overlap, so a thread owns a strip of the channels of an image.
Kernel PrepareBackward(const Node& node, const KernelContext& context) {
  constexpr int64_t kLineFloats = kAlignment / sizeof(float);
  const Pool pool(node);
  const int64_t channels = pool.channels;
  const int64_t windows = pool.walker.window_count();
  const int64_t pixels = pool.walker.image_size();
  const int64_t strip = RoundUp(
      CeilDiv(channels, CeilDiv(context.threads, pool.images)), kLineFloats);
  const int64_t strips = CeilDiv(channels, strip);
  const Split split(pool.images * strips,
                    2 * pool.WindowCycles() * static_cast<double>(windows),
                    context.threads);
  host::ScratchLayout layout;
  const auto rows = layout.Add<float>(2 * strip, split.parts());
  const auto run = [=, claim = GetRowRoutines().claim_maximum](
                       const KernelArgs& args) {
    split.Share([&](int part, int64_t begin, int64_t end) {
      float* maxima = rows.In(args.scratch, part);
      float* pending = maxima + strip;
      for (int64_t task = begin; task < end; ++task) {
        const int64_t image = task / strips;
        const int64_t first = task % strips * strip;
        const int64_t count = std::min(strip, channels - first);
        const float* x = args.in<float>(0) + image * pixels * channels + first;
        const float* dy =
            args.in<float>(1) + image * windows * channels + first;
        float* dx = args.out<float>() + image * pixels * channels + first;
        for (int64_t i = 0; i < pixels; ++i) {
          std::fill_n(dx + i * channels, count, 0.0F);
        }
        for (int64_t window = 0; window < windows; ++window) {
          pool.Maxima(x, window, count, maxima);
          std::copy_n(dy + window * channels, count, pending);
          pool.walker.ForEachTapOf(window, [&](int64_t, int64_t, int64_t at) {
            claim(x + at * channels, maxima, pending, dx + at * channels,
                  count);
          });
        }
      }
    });
    return absl::OkStatus();
  };
  return {run, layout.bytes()};
}

bool Supports(const Node& node) {
  return HasChannelsLast(node) && HasF32Elements(node);
}

}  // namespace

void AddPoolingKernels(Registry& registry) {
  AddWideningKernel(registry, op::kMaxPool, PrepareForward, Supports);
  AddWideningKernel(registry, op::kMaxPoolGrad, PrepareBackward, Supports);
}

}  // namespace benday::cpu
