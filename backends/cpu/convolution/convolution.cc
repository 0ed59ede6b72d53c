// Picks the kernel for a convolution of images whose channels are last.

#include "backends/cpu/convolution/convolution.h"

#include <algorithm>
#include <cstdint>
#include <string>

#include "backends/cpu/convolution/depthwise.h"
#include "backends/cpu/convolution/filter_gradient.h"
#include "backends/cpu/convolution/patch_products.h"
#include "backends/cpu/convolution/tap_products.h"
#include "backends/cpu/convolution/winograd.h"
#include "backends/cpu/forms.h"
#include "backends/cpu/kernels/halves.h"
#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/onednn_loader.h"
#include "ops/convolution/window.h"

namespace benday::cpu {
namespace {

using OwnKernel = Kernel (*)(const Node&, const KernelContext&);

// One that can also take packed filters, or null.
OwnKernel KernelForWideFilters(const Node& node) {
  if (SuitsWinograd(node)) return PrepareWinograd;
  return SuitsTapProducts(node) ? PrepareTapProducts : nullptr;
}

// Null where oneDNN's kernel is the one to use.
OwnKernel OwnKernelFor(const Node& node) {
  if (node.is(op::kConvFilterGrad)) {
    if (SuitsWinograd(node)) return PrepareWinogradGradient;
    if (IsDepthwise(node)) return PrepareDepthwiseGradient;
    return HasNarrowGroups(node) && OneDnn().has_convolution(node)
               ? nullptr
               : PrepareFilterGradient;
  }
  if (const OwnKernel kernel = KernelForWideFilters(node)) return kernel;
  if (!SuitsPatchProducts(node) && OneDnn().has_convolution(node))
    return nullptr;
  return IsDepthwise(node) ? PrepareDepthwise : PreparePatchProducts;
}

bool Supports(const Node& node) {
  return HasChannelsLast(node) && HasF32Elements(node) && !IsOutlandish(node);
}

absl::StatusOr<Kernel> Prepare(const Node& node, const KernelContext& context) {
  if (const auto own = OwnKernelFor(node)) return own(node, context);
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
  return Supports(node) && HasForm(node.input(1).type(), kTapPanels) &&
         KernelForWideFilters(node) != nullptr;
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
