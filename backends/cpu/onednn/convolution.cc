#include "backends/cpu/onednn/convolution.h"

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "backends/cpu/onednn/call.h"
#include "ops/convolution/window.h"

namespace benday::cpu {
namespace {

// What the node gives is f32, and what it takes has its inputs' type.
dnnl::memory::data_type TypeOf(const Node& node, op::Key giver) {
  return OneDnnType(node.is(giver) ? DType::kF32 : node.input().dtype());
}

Desc ImageDesc(const Node& node, const Shape& shape, op::Key giver) {
  return {shape, TypeOf(node, giver),
          LogicalShape(node, RowMajorStrides(StoredShape(node, shape)))};
}

// The filters as the IR stores them.
Desc PlainFilters(const Node& node) {
  Shape shape = ConvShapesOf(node).w;
  if (const int64_t groups = node.attrs().GetInt("groups"); groups > 1) {
    shape[0] /= groups;
    shape.insert(shape.begin(), groups);
  }
  return {shape, TypeOf(node, op::kConvFilterGrad), RowMajorStrides(shape)};
}

// Throws if oneDNN has no code for the node.
dnnl::primitive_desc Describe(const Node& node) {
  const Window window = *WindowOf(node);
  const ConvShapes shapes = ConvShapesOf(node);
  Shape result = Field(window, &WindowAxis::count);
  result.insert(result.begin(), {shapes.x[0], shapes.w[0]});
  const Desc x = ImageDesc(node, shapes.x, op::kConvInputGrad);
  const Desc y = ImageDesc(node, result, op::kConv);
  const Desc w(PlainFilters(node).get_dims(), TypeOf(node, op::kConvFilterGrad),
               dnnl::memory::format_tag::any);
  const Ints strides = Field(window, &WindowAxis::stride);
  const Ints gaps =
      Field(window, [](const WindowAxis& axis) { return axis.dilation - 1; });
  const Ints before = Field(window, &WindowAxis::before);
  const Ints after = Field(window, &WindowAxis::after);
  constexpr auto kDirect = dnnl::algorithm::convolution_direct;
  // For a gradient this is only a hint.
  const auto operands = OneDnnType(node.input().dtype());
  dnnl::convolution_forward::primitive_desc forward(
      Engine(), dnnl::prop_kind::forward_training, kDirect,
      Desc(x.get_dims(), operands, x.get_strides()),
      Desc(w.get_dims(), operands, dnnl::memory::format_tag::any), y, strides,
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

// Of the node's two inputs, and then of its output.
std::vector<int> RolesOf(const Node& node) {
  if (node.is(op::kConv)) return {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST};
  if (node.is(op::kConvInputGrad)) {
    return {DNNL_ARG_DIFF_DST, DNNL_ARG_WEIGHTS, DNNL_ARG_DIFF_SRC};
  }
  return {DNNL_ARG_SRC, DNNL_ARG_DIFF_DST, DNNL_ARG_DIFF_WEIGHTS};
}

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

}  // namespace

bool HasOneDnnConvolution(const Node& node) {
  const std::string name = TunedCodeName([&] { return Describe(node); });
  // Its general code would fill a vector with each lone channel.
  return IsDepthwise(node) ? absl::StrContains(name, "_dw") : !name.empty();
}

absl::StatusOr<Kernel> PrepareOneDnnConvolution(const Node& node,
                                                const KernelContext& context) {
  return OneDnnKernelOf<Convolution>(node, context);
}

}  // namespace benday::cpu
