// Convolution, its gradients, and the largest element of each window.

#include <algorithm>
#include <cstdint>

#include "backends/host/scratch.h"
#include "backends/reference/kernels.h"
#include "backends/reference/wide.h"
#include "ops/convolution/window.h"

namespace benday::reference {
namespace {

enum class Unknown : uint8_t { kX, kW, kY };

// One channel of an image.
struct Channel {
  double& operator[](int64_t position) const { return first[position * step]; }

  double* first;
  int64_t step;
};

struct ImageLayout {
  Channel At(double* images, int64_t item, int64_t channel) const {
    double* image = images + (item * channels * area);
    if (channels_last) return {image + channel, channels};
    return {image + (channel * area), 1};
  }

  int64_t channels;
  int64_t area;
  bool channels_last;
};

// Adds, to one channel or filter, the products that link it to the other two.
void Correlate(const WindowWalker& walker, Unknown unknown, Channel x,
               double* w, Channel y) {
  walker.ForEachTap([&](int64_t window, int64_t tap, int64_t position) {
    if (unknown == Unknown::kY) {
      y[window] += x[position] * w[tap];
    } else if (unknown == Unknown::kX) {
      x[position] += y[window] * w[tap];
    } else {
      w[tap] += y[window] * x[position];
    }
  });
}

Kernel Conv(const Node& node, Unknown unknown) {
  const WindowWalker walker(*WindowOf(node));
  const ConvShapes shapes = ConvShapesOf(node);
  const int64_t filters = shapes.w[0];
  const ImageLayout source = {shapes.x[1], walker.image_size(),
                              HasChannelsLast(node)};
  const ImageLayout target = {filters, walker.window_count(),
                              HasChannelsLast(node)};
  const int64_t depth = shapes.w[1];
  const int64_t group_filters = filters / node.attrs().GetInt("groups");
  const int64_t result_channels = shapes.x[0] * filters;
  const DType dtype = node.output().dtype();
  const int64_t first_size = node.input(0).size();
  const int64_t second_size = node.input(1).size();
  const int64_t result_size = node.output().size();
  host::ScratchLayout layout;
  const auto wide = layout.Add<double>(first_size + second_size + result_size);
  const auto run = [=](const KernelArgs& args) {
    double* first = wide.In(args.scratch);
    double* second = first + first_size;
    double* result = second + second_size;
    Load(dtype, args.inputs[0], 0, first_size, first);
    Load(dtype, args.inputs[1], 0, second_size, second);
    std::fill_n(result, result_size, 0);
    double* x = unknown == Unknown::kX ? result : first;
    double* w = unknown == Unknown::kW ? result : second;
    double* y = result;
    if (unknown != Unknown::kY) y = unknown == Unknown::kX ? first : second;
    for (int64_t i = 0; i < result_channels; ++i) {
      const int64_t filter = i % filters;
      const int64_t group_start = filter / group_filters * depth;
      for (int64_t c = 0; c < depth; ++c) {
        Correlate(walker, unknown, source.At(x, i / filters, group_start + c),
                  w + (((filter * depth) + c) * walker.tap_count()),
                  target.At(y, i / filters, filter));
      }
    }
    Store(result, dtype, args.outputs[0], 0, result_size);
    return absl::OkStatus();
  };
  return {run, layout.bytes()};
}

template <typename T>
Kernel WindowArgMax(const Node& node) {
  const WindowWalker walker(*WindowOf(node));
  const TensorType type = node.input().type();
  host::ScratchLayout layout;
  const auto wide = layout.Add<T>(walker.image_size());
  const auto run = [=](const KernelArgs& args) {
    T* channel = wide.In(args.scratch);
    for (int64_t i = 0; i < type.shape[0] * type.shape[1]; ++i) {
      const int64_t first = i * walker.image_size();
      Load(type.dtype, args.inputs[0], first, walker.image_size(), channel);
      walker.ArgMax(channel, first, type.size(),
                    args.out<int64_t>() + (i * walker.window_count()));
    }
    return absl::OkStatus();
  };
  return {run, layout.bytes()};
}

}  // namespace

void AddConvolutionKernels(Registry& registry) {
  const auto add_conv = [&](op::Key key, Unknown unknown) {
    AddKernel(registry, key,
              [unknown](const Node& node) { return Conv(node, unknown); });
  };
  add_conv(op::kConv, Unknown::kY);
  add_conv(op::kConvInputGrad, Unknown::kX);
  add_conv(op::kConvFilterGrad, Unknown::kW);
  AddKernel(registry, op::kWindowArgMax, [](const Node& node) {
    return VisitWide(node.input().dtype(), [&]<typename T>(T /*zero*/) {
      return WindowArgMax<T>(node);
    });
  });
}

}  // namespace benday::reference
