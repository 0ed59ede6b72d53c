// Each pixel of the result sums the taps that link it to a pixel of the input,
// so padding and strides cost nothing in either direction.

#include "backends/cpu/convolution/depthwise.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <numeric>

#include "absl/types/span.h"
#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/simd/channels.h"
#include "backends/cpu/simd/gemm.h"
#include "backends/cpu/threads.h"
#include "backends/host/scratch.h"
#include "core/base/rounding.h"
#include "ops/convolution/window.h"

namespace benday::cpu {
namespace {

// The taps of one place of the result along one axis, which are evenly spaced.
struct Links {
  int64_t count;
  int64_t tap;     // The first.
  int64_t source;  // What that reads.
};

class Axis {
 public:
  Axis() = default;
  Axis(const WindowAxis& axis, bool forward) : axis_(axis), forward_(forward) {}

  int64_t results() const { return forward_ ? axis_.count() : axis_.size; }
  int64_t sources() const { return forward_ ? axis_.size : axis_.count(); }
  int64_t taps() const { return axis_.kernel; }

  // From one link to the next.
  int64_t TapStep() const {
    return forward_ ? 1 : axis_.stride / std::gcd(axis_.stride, axis_.dilation);
  }
  int64_t SourceStep() const {
    return forward_ ? axis_.dilation
                    : -TapStep() * axis_.dilation / axis_.stride;
  }

  Links LinksOf(int64_t place) const {
    if (forward_) {
      const int64_t tap = axis_.FirstTapFrom(place, 0);
      const int64_t count = axis_.FirstTapFrom(place, axis_.size) - tap;
      return count > 0 ? Links{count, tap, axis_.Position(place, tap)}
                       : Links{};
    }
    const int64_t step = TapStep();
    const int64_t first = axis_.FirstTapFrom(axis_.count() - 1, place);
    const int64_t end = axis_.FirstTapFrom(0, place + 1);
    for (int64_t tap = first; tap < std::min(first + step, end); ++tap) {
      const int64_t moved = place - axis_.Position(0, tap);
      if (moved % axis_.stride == 0)
        return {CeilDiv(end - tap, step), tap, moved / axis_.stride};
    }
    return {};
  }

 private:
  WindowAxis axis_;
  bool forward_ = true;
};

using Axes = std::array<Axis, kMaxSpatialAxes>;

Axes AxesOf(const Node& node) {
  const Window window = *WindowOf(node);
  Axes axes;
  std::ranges::transform(
      window, axes.end() - window.size(),
      [&](const WindowAxis& axis) { return Axis(axis, node.is(op::kConv)); });
  return axes;
}

// A task is a piece of a line of the result, along the last axis.
class Depthwise {
 public:
  Depthwise(const Node& node, int threads)
      : axes_(AxesOf(node)),
        channels_(node.output().dim(-1)),
        taps_(node.input(1).size() / channels_),
        lines_(node.output().size() / channels_ / axes_.back().results()),
        split_(lines_ * CeilDiv(axes_.back().results(), kPiece),
               static_cast<double>(std::min(axes_.back().results(), kPiece)) *
                   (kCyclesPerPixel +
                    kCyclesPerTerm * static_cast<double>(taps_ * channels_)),
               threads),
        filters_(layout_.Add<float>(taps_ * channels_)) {
    int64_t source_stride = channels_;
    int64_t tap_stride = channels_;
    for (int i = kMaxSpatialAxes; i-- > 0;) {
      loops_[i] = {.a_step = axes_[i].SourceStep() * source_stride,
                   .b_step = axes_[i].TapStep() * tap_stride};
      source_stride *= axes_[i].sources();
      tap_stride *= axes_[i].taps();
    }
  }

  int64_t scratch_bytes() const { return layout_.bytes(); }

  void Run(const KernelArgs& args) const {
    transpose_(args.in<float>(1), taps_, channels_, taps_,
               filters_.In(args.scratch), channels_);
    split_.Share([&](int, int64_t begin, int64_t end) {
      std::array<Links, kPiece> links;
      for (int64_t task = begin; task < end; ++task) {
        const int64_t first = task / lines_ * kPiece;
        const int64_t count = std::min(kPiece, axes_.back().results() - first);
        if (task == begin || task % lines_ == 0) {
          for (int64_t i = 0; i < count; ++i)
            links[i] = axes_.back().LinksOf(first + i);
        }
        Compute(args, task % lines_, first,
                absl::MakeSpan(links.data(), count));
      }
    });
  }

 private:
  static constexpr int64_t kPiece = 128;
  static constexpr double kCyclesPerPixel = 20;
  static constexpr double kCyclesPerTerm = 0.2;

  void Compute(const KernelArgs& args, int64_t line, int64_t first,
               absl::Span<const Links> piece) const {
    const auto& [depth, height, width] = axes_;
    const int64_t plane = line / height.results();
    const Links z = depth.LinksOf(plane % depth.results());
    const Links y = height.LinksOf(line % height.results());
    const int64_t source_plane =
        plane / depth.results() * depth.sources() + z.source;
    const int64_t source =
        (source_plane * height.sources() + y.source) * width.sources();
    const int64_t tap = (z.tap * height.taps() + y.tap) * width.taps();
    ChannelProducts products = {
        .loops = loops_,
        .channels = channels_,
        .sums =
            args.out<float>() + (line * width.results() + first) * channels_};
    products.loops[0].count = z.count;
    products.loops[1].count = y.count;
    for (const Links& x : piece) {
      products.a = args.in<float>(0) + (source + x.source) * channels_;
      products.b = filters_.In(args.scratch) + (tap + x.tap) * channels_;
      products.loops[2].count = x.count;
      sum_(products);
      products.sums += channels_;
    }
  }

  ChannelRoutine sum_ = GetChannelRoutine();
  decltype(GemmRoutines::transpose) transpose_ = GetGemmRoutines().transpose;
  Axes axes_;
  decltype(ChannelProducts::loops) loops_;
  int64_t channels_;
  int64_t taps_;
  int64_t lines_;  // Of all the images.
  Split split_;
  host::ScratchLayout layout_;
  host::ScratchArray<float> filters_;  // As [tap, channel].
};

}  // namespace

Kernel PrepareDepthwise(const Node& node, const KernelContext& context) {
  return KernelOf<Depthwise>(node, context);
}

}  // namespace benday::cpu
