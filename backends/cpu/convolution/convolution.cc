// Convolutions of images whose channels are last, mostly on oneDNN. Each run on
// it first reorders the filters, since the layout that it wants depends on the
// shapes.

#include "backends/cpu/convolution/convolution.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "backends/cpu/convolution/filter_gradient.h"
#include "backends/cpu/convolution/tap_products.h"
#include "backends/cpu/convolution/winograd.h"
#include "backends/cpu/forms.h"
#include "backends/cpu/kernels/halves.h"
#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/onednn_threads.h"
#include "backends/host/scratch.h"
#include "core/base/fork.h"
#include "core/base/status.h"
#include "oneapi/dnnl/dnnl.hpp"
#include "oneapi/dnnl/dnnl_debug.h"
#include "oneapi/dnnl/dnnl_threadpool.hpp"
#include "ops/convolution/window.h"

namespace benday::cpu {
namespace {

using Desc = dnnl::memory::desc;
constexpr auto kFloat = dnnl::memory::data_type::f32;

const dnnl::engine& Engine() {
  static const auto* const kEngine = [] {
    // Executables keep their own primitives, so oneDNN's cache need only serve
    // the like layers of one model. By default it grows for hundreds of shapes.
    constexpr int kCachedPrimitives = 128;
    dnnl::set_primitive_cache_capacity(
        std::min(dnnl::get_primitive_cache_capacity(), kCachedPrimitives));
    return new dnnl::engine(dnnl::engine::kind::cpu, 0);
  }();
  return *kEngine;
}

absl::Status ToStatus(dnnl_status_t status) {
  if (status == dnnl_success) return absl::OkStatus();
  return {status == dnnl_out_of_memory ? absl::StatusCode::kResourceExhausted
                                       : absl::StatusCode::kInternal,
          absl::StrCat("oneDNN failed: ", dnnl_status2str(status))};
}

dnnl::primitive_attr WithOurScratch() {
  dnnl::primitive_attr attr;
  attr.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  return attr;
}

Desc ImageDesc(const Node& node, const Shape& shape) {
  return {shape, kFloat,
          LogicalShape(node, RowMajorStrides(StoredShape(node, shape)))};
}

// The filters as the IR stores them.
Desc PlainFilters(const Node& node) {
  Shape shape = ConvShapesOf(node).w;
  if (const int64_t groups = node.attrs().GetInt("groups"); groups > 1) {
    shape[0] /= groups;
    shape.insert(shape.begin(), groups);
  }
  return {shape, kFloat, RowMajorStrides(shape)};
}

// Throws if oneDNN has no code for the node.
dnnl::primitive_desc Describe(const Node& node) {
  const Window window = *WindowOf(node);
  const ConvShapes shapes = ConvShapesOf(node);
  Shape result = Field(window, &WindowAxis::count);
  result.insert(result.begin(), {shapes.x[0], shapes.w[0]});
  const Desc x = ImageDesc(node, shapes.x);
  const Desc y = ImageDesc(node, result);
  const Desc w(PlainFilters(node).get_dims(), kFloat,
               dnnl::memory::format_tag::any);
  const Ints strides = Field(window, &WindowAxis::stride);
  const Ints gaps =
      Field(window, [](const WindowAxis& axis) { return axis.dilation - 1; });
  const Ints before = Field(window, &WindowAxis::before);
  const Ints after = Field(window, &WindowAxis::after);
  constexpr auto kDirect = dnnl::algorithm::convolution_direct;
  dnnl::convolution_forward::primitive_desc forward(
      Engine(), dnnl::prop_kind::forward_training, kDirect, x, w, y, strides,
      gaps, before, after, WithOurScratch());
  if (node.is(op::kConv)) return forward;
  if (node.is(op::kConvInputGrad)) {
    return dnnl::convolution_backward_data::primitive_desc(
        Engine(), kDirect, x, w, y, strides, gaps, before, after, forward,
        WithOurScratch());
  }
  return dnnl::convolution_backward_weights::primitive_desc(
      Engine(), kDirect, x, w, y, strides, gaps, before, after, forward,
      WithOurScratch());
}

// A primitive with its arguments described, so that a run only sets addresses.
class Call {
 public:
  Call(const dnnl::primitive_desc_base& desc, std::vector<int> roles,
       OneDnnThreads& threads, host::ScratchLayout& layout)
      : primitive_(desc.get()),
        stream_(dnnl::threadpool_interop::make_stream(Engine(), &threads)),
        scratch_(layout.Add<std::byte>(
            static_cast<int64_t>(desc.scratchpad_desc().get_size()))) {
    roles.push_back(DNNL_ARG_SCRATCHPAD);
    for (const int role : roles) {
      memories_.emplace_back(desc.query_md(dnnl::query::exec_arg_md, role),
                             Engine(), nullptr);
      args_.push_back({role, memories_.back().get()});
    }
  }

  // `memory` follows the roles.
  absl::Status Run(absl::Span<const void* const> memory, void* scratch) const {
    for (size_t i = 0; i < memory.size(); ++i) {
      ABSL_RETURN_IF_ERROR(ToStatus(dnnl_memory_set_data_handle(
          args_[i].memory, const_cast<void*>(memory[i]))));
    }
    ABSL_RETURN_IF_ERROR(ToStatus(dnnl_memory_set_data_handle(
        args_.back().memory, scratch_.In(scratch))));
    // On the cpu this finishes before it returns.
    return ToStatus(dnnl_primitive_execute(primitive_.get(), stream_.get(),
                                           static_cast<int>(args_.size()),
                                           args_.data()));
  }

 private:
  dnnl::primitive primitive_;
  dnnl::stream stream_;
  host::ScratchArray<std::byte> scratch_;
  std::vector<dnnl::memory> memories_;
  std::vector<dnnl_exec_arg_t> args_;
};

// Of the node's two inputs, and then of its output.
std::vector<int> RolesOf(const Node& node) {
  if (node.is(op::kConv)) return {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST};
  if (node.is(op::kConvInputGrad)) {
    return {DNNL_ARG_DIFF_DST, DNNL_ARG_WEIGHTS, DNNL_ARG_DIFF_SRC};
  }
  return {DNNL_ARG_SRC, DNNL_ARG_DIFF_DST, DNNL_ARG_DIFF_WEIGHTS};
}

// A primitive divides its work when it is made, by oneDNN's maximum
// concurrency.
class Convolution {
 public:
  Convolution(const Node& node, int threads)
      : threads_(threads),
        gives_filters_(node.is(op::kConvFilterGrad)),
        desc_(Describe(node)),
        packed_desc_(gives_filters_ ? desc_.diff_weights_desc()
                                    : desc_.weights_desc()),
        packed_(layout_.Add<std::byte>(
            static_cast<int64_t>(packed_desc_.get_size()))),
        reorder_(
            dnnl::reorder::primitive_desc(
                Engine(), gives_filters_ ? packed_desc_ : PlainFilters(node),
                Engine(), gives_filters_ ? PlainFilters(node) : packed_desc_,
                WithOurScratch()),
            {DNNL_ARG_FROM, DNNL_ARG_TO}, threads_, layout_),
        convolve_(desc_, RolesOf(node), threads_, layout_) {}
  Convolution(const Convolution&) = delete;
  Convolution& operator=(const Convolution&) = delete;

  int64_t scratch_bytes() const { return layout_.bytes(); }

  absl::Status Run(const KernelArgs& args) const {
    const void* packed = packed_.In(args.scratch);
    if (gives_filters_) {
      ABSL_RETURN_IF_ERROR(convolve_.Run(
          {args.inputs[0], args.inputs[1], packed}, args.scratch));
      return reorder_.Run({packed, args.outputs[0]}, args.scratch);
    }
    ABSL_RETURN_IF_ERROR(reorder_.Run({args.inputs[1], packed}, args.scratch));
    return convolve_.Run({args.inputs[0], packed, args.outputs[0]},
                         args.scratch);
  }

 private:
  OneDnnThreads threads_;
  bool gives_filters_;
  host::ScratchLayout layout_;
  dnnl::primitive_desc desc_;
  Desc packed_desc_;
  host::ScratchArray<std::byte> packed_;
  Call reorder_;
  Call convolve_;
};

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

// oneDNN fills tables and writes code in proportion to these sizes, before
// anyone knows whether the plan fits the machine.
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

bool Supports(const Node& node) {
  if (!HasChannelsLast(node) || !HasF32Elements(node) || IsOutlandish(node)) {
    return false;
  }
  const ForkDelay delay;
  try {
    return OwnKernel(node) != nullptr || static_cast<bool>(Describe(node));
  } catch (const dnnl::error&) {
    return false;
  }
}

absl::StatusOr<Kernel> Prepare(const Node& node, const KernelContext& context) {
  if (const auto own = OwnKernel(node)) return own(node, context);
  // As measured: the code that oneDNN writes, and its tables.
  constexpr int64_t kHeldBytes = 200'000;
  const ForkDelay delay;  // oneDNN's cache has locks.
  ABSL_RETURN_IF_ERROR(
      ToStatus(dnnl_threadpool_interop_set_max_concurrency(context.threads)));
  try {
    const auto code = std::make_shared<Convolution>(node, context.threads);
    return Kernel{[code](const KernelArgs& args) { return code->Run(args); },
                  code->scratch_bytes(), kHeldBytes};
  } catch (const dnnl::error& error) {
    return Internal("oneDNN: ", error.what());
  }
}

}  // namespace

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
