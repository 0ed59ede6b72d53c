// max_pool and its gradient, on images whose channels are last.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "backends/cpu/kernels/halves.h"
#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/simd/maxima.h"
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
        channels(node.input().dim(-1)) {}

  int64_t MostTaps() const {
    return std::min(walker.tap_count(), walker.image_size());
  }

  double WindowCycles() const {
    return static_cast<double>(MostTaps() * (16 + channels)) / 4;
  }

  // Of a window's pixels, in ascending order. None if all is padding.
  absl::Span<const int64_t> OffsetsOf(int64_t window, int64_t* room) const {
    size_t count = 0;
    walker.ForEachTapOf(window, [&](int64_t, int64_t, int64_t position) {
      room[count++] = position * channels;
    });
    return {room, count};
  }

  WindowWalker walker;
  int64_t images;
  int64_t channels;
  MaximumRoutines routines = GetMaximumRoutines();
};

Kernel PrepareForward(const Node& node, const KernelContext& context) {
  const Pool pool(node);
  const int64_t windows = pool.walker.window_count();
  const int64_t image_size = pool.walker.image_size() * pool.channels;
  const Split split(pool.images * windows, pool.WindowCycles(),
                    context.threads);
  host::ScratchLayout layout;
  const auto offsets = layout.Add<int64_t>(pool.MostTaps(), split.parts());
  const auto run = [=](const KernelArgs& args) {
    split.Share([&](int part, int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const PoolWindow window = {
            args.in<float>() + i / windows * image_size,
            pool.OffsetsOf(i % windows, offsets.In(args.scratch, part)),
            pool.channels};
        float* y = args.out<float>() + i * pool.channels;
        if (window.offsets.empty()) {
          std::fill_n(y, pool.channels, 0.0F);
        } else {
          pool.routines.find(window, y);
        }
      }
    });
    return absl::OkStatus();
  };
  return {run, layout.bytes()};
}

// Some channels of one image.
struct Strip {
  const float* x;
  const float* dy;
  float* dx;
  int64_t channels;
};

// Each pixel is cleared just before a window reaches it, so that it is written
// to memory only once.
void RouteStrip(const Pool& pool, const Strip& strip, int64_t* offsets) {
  int64_t cleared = 0;
  const auto clear_to = [&](int64_t end) {
    if (strip.channels == pool.channels && cleared < end) {
      std::fill(strip.dx + std::exchange(cleared, end), strip.dx + end, 0.0F);
    }
    for (; cleared < end; cleared += pool.channels) {
      std::fill_n(strip.dx + cleared, strip.channels, 0.0F);
    }
  };
  for (int64_t i = 0; i < pool.walker.window_count(); ++i) {
    const PoolWindow window = {strip.x, pool.OffsetsOf(i, offsets),
                               strip.channels};
    if (window.offsets.empty()) continue;
    clear_to(window.offsets.back() + pool.channels);
    pool.routines.route(window, strip.dy + i * pool.channels, strip.dx);
  }
  clear_to(pool.walker.image_size() * pool.channels);
}

// Windows overlap, so a thread owns a strip of the channels of an image.
Kernel PrepareBackward(const Node& node, const KernelContext& context) {
  constexpr int64_t kLineFloats = kAlignment / sizeof(float);
  const Pool pool(node);
  const int64_t channels = pool.channels;
  const int64_t windows = pool.walker.window_count();
  const int64_t pixels = pool.walker.image_size();
  const int64_t width = RoundUp(
      CeilDiv(channels, CeilDiv(context.threads, pool.images)), kLineFloats);
  const int64_t strips = CeilDiv(channels, width);
  const Split split(pool.images * strips,
                    2 * pool.WindowCycles() * static_cast<double>(windows),
                    context.threads);
  host::ScratchLayout layout;
  const auto offsets = layout.Add<int64_t>(pool.MostTaps(), split.parts());
  const auto run = [=](const KernelArgs& args) {
    split.Share([&](int part, int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end; ++task) {
        const int64_t image = task / strips;
        const int64_t first = task % strips * width;
        const int64_t start = image * pixels * channels + first;
        RouteStrip(
            pool,
            {args.in<float>(0) + start,
             args.in<float>(1) + image * windows * channels + first,
             args.out<float>() + start, std::min(width, channels - first)},
            offsets.In(args.scratch, part));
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
