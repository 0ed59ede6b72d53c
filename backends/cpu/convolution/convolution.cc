// Picks the kernel for a convolution of images whose channels are last.

#include "backends/cpu/convolution/convolution.h"

#include <algorithm>
#include <cstdint>
#include <string>

#include "backends/cpu/convolution/filter_gradient.h"
#include "backends/cpu/convolution/tap_products.h"
#include "backends/cpu/convolution/winograd.h"
#include "backends/cpu/forms.h"
#include "backends/cpu/kernels/halves.h"
#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/onednn_loader.h"
#include "ops/convolution/window.h"

namespace benday::cpu {
namespace {

// Null where oneDNN's kernel is the one to use.
decltype(&PrepareFilterGradient) OwnKernel(const Node& node) {
  if (!node.is(op::kConvFilterGrad)) {
    if (SuitsWinograd(node)) return PrepareWinograd;
    return SuitsTapProducts(node) ? PrepareTapProducts : nullptr;
  }
  const int64_t groups = node.attrs().GetInt("groups");
  if (SuitsWinograd(node)) return PrepareWinogradGradient;
  if (groups == 1) return PrepareFilterGradient;
  const bool depthwise =
      node.output().dim(0) == groups && node.output().dim(1) == 1;
  return depthwise ? PrepareDepthwiseGradient : nullptr;
}

bool Supports(const Node& node) {
  return HasChannelsLast(node) && HasF32Elements(node) && !IsOutlandish(node) &&
         (OwnKernel(node) != nullptr ||
          OneDnn().has_convolution(node, /*tuned=*/false));
}

absl::StatusOr<Kernel> Prepare(const Node& node, const KernelContext& context) {
  if (const auto own = OwnKernel(node)) return own(node, context);
  return OneDnn().prepare_convolution(node, context);
}

}  // namespace

bool IsOutlandish(const Node& node) {
  constexpr int64_t kMaxLength = 1 << 24;
  constexpr int64_t kMaxOther = 1 << 17;
  const ConvShapes shapes = ConvShapesOf(node);
  const Window window = *WindowOf(node);
  int64_t largest =
      std::max({shapes.x[1], shapes.w[0],
                ElementCount(Field(window, &WindowAxis::kernel))});
  for (const WindowAxis& axis : window) {
    if (axis.size > kMaxLength) return true;
    largest =
        std::max({largest, axis.span(), axis.stride, axis.before, axis.after});
  }
  return largest > kMaxOther;
}

bool TakesPackedFilters(const Node& node) {
  return HasChannelsLast(node) && HasF32Elements(node) && !IsOutlandish(node) &&
         HasForm(node.input(1).type(), kTapPanels) &&
         OwnKernel(node) != nullptr;
}

void AddConvolutionKernels(Registry& registry) {
  registry.AddKernel(
      {kBackend, std::string(kPackedConv), Prepare, TakesPackedFilters});
  for (const op::Key key :
       {op::kConv, op::kConvInputGrad, op::kConvFilterGrad}) {
    AddWideningKernel(registry, key, Prepare, Supports);
  }
}

}  // namespace benday::cpu
