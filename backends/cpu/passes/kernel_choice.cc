// Chooses between oneDNN's kernels and ours for products and convolutions.
// Their operands go back to being as narrow as they were before they were
// widened, which is what reaches the matrix units.

#include <algorithm>
#include <array>
#include <optional>
#include <string>
#include <vector>

#include "backends/cpu/backend.h"
#include "backends/cpu/convolution/convolution.h"
#include "backends/cpu/convolution/filter_gradient.h"
#include "backends/cpu/convolution/winograd.h"
#include "backends/cpu/forms.h"
#include "backends/cpu/gemm/gemm.h"
#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/onednn_loader.h"
#include "backends/cpu/passes/passes.h"
#include "core/ir/rewrite.h"
#include "ops/convolution/window.h"
#include "ops/op_builder.h"
#include "ops/regions.h"
#include "ops/type_rules.h"

namespace benday::cpu {
namespace {

absl::Status CheckOperands(const Node& node) {
  const DType dtype = node.input().dtype();
  if ((dtype == DType::kF32 || dtype == DType::kBF16) &&
      node.input(1).dtype() == dtype && node.input(0).size() > 0 &&
      node.input(1).size() > 0) {
    return absl::OkStatus();
  }
  return Invalid("takes two operands of f32 or of bf16, which are not empty");
}

absl::StatusOr<Types> InferMatMul(const Node& node) {
  ABSL_RETURN_IF_ERROR(CheckOperands(node));
  return InferProduct(node.input(0).type(), node.input(1).type(), node.attrs(),
                      Part(node.inputs(), 2));
}

Value PlainMatMul(OpBuilder b, const Node& node) {
  Value y = b.MatMul(b.Widen(node.input(0)), b.Widen(node.input(1)),
                     node.attrs().GetBool("transpose_a"),
                     node.attrs().GetBool("transpose_b"));
  for (const Value term : Part(node.inputs(), 2)) {
    y = node.attrs().GetBool("multiplies") ? b.Mul(y, term) : b.Add(y, term);
  }
  return y;
}

// The node that a cpu.onednn_conv stands for, without outputs. Only the key of
// its definition is of use.
Node ConvolutionOf(const Node& node) {
  static const auto* const kDefs =
      new std::array<OpDef, 3>{{{std::string(op::kConvInputGrad)},
                                {std::string(op::kConvFilterGrad)},
                                {std::string(op::kConv)}}};
  const auto* def =
      std::ranges::find(kDefs->begin(), kDefs->end() - 1,
                        node.attrs().GetString("of"), &OpDef::key);
  Attributes attrs = node.attrs();
  attrs.Erase("of");
  return {*def, node.inputs(), attrs, {}, node.origin()};
}

// Likewise, but in `graph`, with its output and with operands of f32.
const Node& WideConvolutionOf(const Node& node, Graph& graph) {
  const Node conv = ConvolutionOf(node);
  const Values inputs = {
      graph.AddParameter("x", {DType::kF32, node.input(0).shape()}),
      graph.AddParameter("w", {DType::kF32, node.input(1).shape()})};
  return *graph.AddNode(Node(conv.def(), inputs, conv.attrs(), {}, {}),
                        {node.output().type()});
}

absl::StatusOr<Types> InferConv(const Node& node) {
  if (!node.is(kRoundedWinograd)) {
    ABSL_RETURN_IF_ERROR(CheckOperands(node));
  } else if (node.input(0).dtype() != DType::kBF16 ||
             node.input(1).dtype() != DType::kF32) {
    return Invalid("takes images of bf16 and filters of f32");
  }
  const Node conv = ConvolutionOf(node);
  ABSL_ASSIGN_OR_RETURN(const Window window, WindowOf(conv));
  const ConvShapes shapes = ConvShapesOf(conv);
  Shape y = Field(window, &WindowAxis::count);
  y.insert(y.begin(), {shapes.x[0], shapes.w[0]});
  y = StoredShape(conv, y);
  if (conv.is(op::kConv)) return Types{{DType::kF32, y}};
  const Value dy = conv.input(conv.is(op::kConvInputGrad) ? 0 : 1);
  ABSL_RETURN_IF_ERROR(ExpectType(dy, {dy.dtype(), y}, "the gradient"));
  return Types{{DType::kF32, conv.attrs().GetInts("shape")}};
}

Value PlainConv(OpBuilder b, const Node& node) {
  const Node conv = ConvolutionOf(node);
  const Value second = b.Cast(conv.input(1), conv.input(0).dtype());
  return b.Emit(conv.op(), {b.Widen(conv.input(0)), b.Widen(second)},
                conv.attrs());
}

// The node's inputs with the factors that oneDNN is to get, or none.
Values InputsFor(OpBuilder b, const Backend& backend, const Node& node) {
  if (!HasF32Elements(node) || node.attrs().Has("form")) return {};
  // oneDNN would pack it again in each turn of its loop.
  if (const std::optional<Stored> stored = StoredBehind(node.input(1));
      stored && IsPaired(stored->form)) {
    return {};
  }
  Values inputs = node.inputs();
  if (!MultipliesNarrow(backend, node)) {
    return LeavesToOneDnn(backend, DType::kF32) ? inputs : Values();
  }
  for (const int i : {0, 1})
    inputs[i] = b.Reshape(NarrowSourceOf(inputs[i]), inputs[i].shape());
  return inputs;
}

Value Replace(OpBuilder b, const Backend& backend, const Node& node) {
  const Values inputs = InputsFor(b, backend, node);
  if (inputs.empty()) return {};
  Attributes attrs = node.attrs();
  const bool convolves = attrs.Has("groups");
  if (convolves && (!HasChannelsLast(node) || IsOutlandish(node))) return {};
  // As measured, ours are faster unless there is AMX.
  const bool prefers_ours = MultipliesPairs() && !HasMatrixUnits() &&
                            !LeavesToOneDnn(backend, DType::kF32);
  if (prefers_ours && !convolves) return {};
  const bool is_ours = prefers_ours && SuitsPairedFilterGradient(node);
  if (convolves) attrs.Set("of", std::string(node.op()));
  if (prefers_ours && SuitsRoundedWinograd(node)) {
    const Value wide = WideSourceOf(inputs[1]);
    const Value filters =
        wide ? b.Reshape(wide, inputs[1].shape()) : node.input(1);
    return b.Emit(kRoundedWinograd, {inputs[0], filters}, attrs);
  }
  if (node.is(kMatMulMul)) attrs.Set("multiplies", 1);
  const Value y = b.Emit(
      is_ours ? kPairedFilterGrad : (convolves ? kOneDnnConv : kOneDnnMatMul),
      inputs, attrs);
  return y && backend.Supports(*y.producer()) ? y : Value();
}

absl::StatusOr<bool> Run(Program& program, const PassContext& context) {
  const Backend& backend = context.backend;
  if (!LeavesToOneDnn(backend, DType::kBF16) &&
      !LeavesToOneDnn(backend, DType::kF32))
    return false;
  std::vector<RewriteRule> rules;
  for (const op::Key key : {op::kMatMul, kMatMulAdd, kMatMulMul, op::kConv,
                            op::kConvInputGrad, op::kConvFilterGrad}) {
    rules.push_back({key, [&](Builder& b, const Node& node) {
                       return Replace(b, backend, node);
                     }});
  }
  return Rewrite(context.registry, *program.graph, rules);
}

}  // namespace

bool MultipliesNarrow(const Backend& backend, const Node& product) {
  return NarrowSourceOf(product.input(0)) && NarrowSourceOf(product.input(1)) &&
         LeavesToOneDnn(backend, DType::kBF16);
}

void AddKernelChoice(Registry& registry) {
  registry.AddOp(
      {.key = std::string(kOneDnnMatMul),
       .inputs = {2, 4},
       .attributes = "transpose_a:int? transpose_b:int? multiplies:int?",
       .infer = InferMatMul,
       .decompose = PlainMatMul,
       .effort = Effort::kProduct});
  registry.AddKernel(
      {kBackend, std::string(kOneDnnMatMul),
       [](const Node& node, const KernelContext& context) {
         return OneDnn().prepare_matmul(node, context);
       },
       [](const Node& node) { return OneDnn().has_matmul(node); }});
  for (const op::Key key : {kOneDnnConv, kPairedFilterGrad, kRoundedWinograd}) {
    registry.AddOp({.key = std::string(key),
                    .inputs = {2},
                    .attributes = "of:string strides:ints dilations:ints "
                                  "pads_before:ints pads_after:ints groups:int "
                                  "channels_last:int shape:ints?",
                    .infer = InferConv,
                    .decompose = PlainConv,
                    .effort = Effort::kProduct});
  }
  AddKernel(
      registry, kPairedFilterGrad,
      [](const Node& node, const KernelContext& context) {
        const Node gradient = ConvolutionOf(node);
        return SuitsWinograd(gradient)
                   ? PrepareWinogradGradient(gradient, context)
                   : PrepareFilterGradient(gradient, context);
      },
      [](const Node& node) {
        return node.input().dtype() == DType::kBF16 &&
               SuitsPairedFilterGradient(ConvolutionOf(node));
      });
  AddKernel(
      registry, kRoundedWinograd,
      [](const Node& node, const KernelContext& context) {
        Graph graph;
        return PrepareRoundedWinograd(WideConvolutionOf(node, graph), context);
      },
      [](const Node& node) {
        Graph graph;
        return MultipliesPairs() &&
               SuitsRoundedWinograd(WideConvolutionOf(node, graph));
      });
  registry.AddKernel({kBackend, std::string(kOneDnnConv),
                      [](const Node& node, const KernelContext& context) {
                        return OneDnn().prepare_convolution(ConvolutionOf(node),
                                                            context);
                      },
                      [](const Node& node) {
                        return OneDnn().has_convolution(ConvolutionOf(node));
                      }});
  registry.AddPass(
      {.name = "cpu_use_onednn",
       .section = Section::kBackend,
       .after = {"cpu_share_gelu", "cpu_fold_adds"},
       .before = {"cpu_fold_updates", "cpu_read_codes", "cpu_read_packed"},
       .run = Run,
       .backend = kBackend,
       .summary = "Chooses the kernels for products and convolutions of "
                  "bfloat16, if the processor has instructions for them"});
}

}  // namespace benday::cpu
