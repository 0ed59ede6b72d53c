// The cpu backend's own ops, which its passes make and its kernels run.

#ifndef BENDAY_BACKENDS_CPU_OPS_H_
#define BENDAY_BACKENDS_CPU_OPS_H_

#include <algorithm>
#include <cstdint>
#include <string_view>

#include "core/base/dtype.h"
#include "core/ir/graph.h"
#include "core/ir/op.h"
#include "ops/op_builder.h"
#include "ops/vocabulary.h"

namespace benday::cpu {

inline constexpr char kBackend[] = "cpu";

// fused(x...) {region}: the region's results, in one pass over memory. Its
// nodes are elementwise, or slices of its inputs, and its results have one
// size.
inline constexpr std::string_view kFused = "cpu.fused";

// matmul_add(a, b, term...), with matmul's attributes: the product plus a row,
// a tensor of its own size, or one of each. May overwrite that tensor.
// With the attribute `form`, b is one matrix of floats or halves that is stored
// in that form, and the terms may be left out.
inline constexpr std::string_view kMatMulAdd = "cpu.matmul_add";

// matmul_mul(a, b, factor), with matmul's attributes: the product times a
// tensor of its own size, which it may overwrite. It takes `form` too.
inline constexpr std::string_view kMatMulMul = "cpu.matmul_mul";

// coded_matmul(a, codes, scales, zeros, term...) multiplies=0 transpose_b=0,
// with dequantize's attributes: matmul_add, or with the flag matmul_mul, whose
// b is what that gives.
inline constexpr std::string_view kCodedMatMul = "cpu.coded_matmul";

// With branch=1, matmul_add and coded_matmul end in two more inputs, the
// matrices u and v, and add their product. transpose_branch=1 is for v.
inline constexpr std::string_view kBranchAttributes =
    "branch:int? transpose_branch:int?";

// All three products and matmul_update take the flag `rounds`. They then round
// their factors to bf16, or take them as that if their last axis is even.

// With that flag, matmul_add, matmul_mul and coded_matmul can round their
// result too. gives="narrow" has it in bf16, and gives="both" in f32 and then
// in bf16.
inline constexpr std::string_view kRoundingAttributes =
    "rounds:int? gives:string?";

// onednn_matmul(a, b, term...) multiplies=0: likewise, for factors that are
// both f32 or both bf16. onednn_conv(x, z) of="conv": that convolution or
// gradient, with its attributes, for such operands. Their sums and results are
// f32.
inline constexpr std::string_view kOneDnnMatMul = "cpu.onednn_matmul";
inline constexpr std::string_view kOneDnnConv = "cpu.onednn_conv";

// paired_filter_grad: such a gradient of filters, from bf16, by our own kernel.
inline constexpr std::string_view kPairedFilterGrad = "cpu.paired_filter_grad";

// rounded_winograd(x, w) of="conv": that convolution or gradient of its input,
// for images of bf16 and filters of f32 that it rounds.
inline constexpr std::string_view kRoundedWinograd = "cpu.rounded_winograd";

// Which inputs of such a product are which terms. It lacks those that are 0.
struct Terms {
  explicit Terms(const Node& product)
      : first(product.is(kCodedMatMul) ? 4 : 2), end(product.input_count()) {
    if (product.attrs().GetBool("branch")) branch = end -= 2;
    const bool multiplies =
        product.is(kMatMulMul) || product.attrs().GetBool("multiplies");
    for (int i = first; i < end; ++i) {
      const bool is_whole = product.input(i).size() == product.output().size();
      (multiplies ? factor : (is_whole ? addend : bias)) = i;
    }
  }

  int first;  // The range of the inputs that are terms, without the branch.
  int end;
  int bias = 0;
  int addend = 0;
  int factor = 0;
  int branch = 0;  // Its u.
};

// The type of a product of these types under `attrs`, if `terms` suit it.
absl::StatusOr<Types> InferProduct(const TensorType& a, const TensorType& b,
                                   const Attributes& attrs,
                                   const Values& terms);

// Likewise for a node whose terms start at that input, and which may have a
// branch.
absl::StatusOr<Types> InferBranched(const Node& product, const TensorType& b,
                                    int first_term);

// In plain ops, the results of a product, from the `sum` over its factors.
Values ResultsFrom(OpBuilder b, const Node& product, Value sum);

// Whether a product's result may take the place of that input.
bool OverwritesTerm(const Node& product, int output, int input);

// Whether a product can take that input as a factor.
inline bool IsFactor(const Node& product, int input) {
  const Value x = product.input(input);
  return x.dtype() == DType::kF32 ||
         (x.dtype() == DType::kBF16 && product.attrs().GetBool("rounds") &&
          x.rank() > 0 && x.dim(-1) % 2 == 0);
}

// In f32, the factor `x` as the product sees it.
Value AsMultiplied(OpBuilder b, const Node& product, Value x);

// Whether a product may have gives="narrow".
bool NeedsNoWideResult(const Node& product);

// Whether a product may become a matmul_mul.
bool TakesFactor(const Node& product);

// gelu_and_derivative(x) -> y, dy/dx, with gelu's attribute, for f32. With the
// flag `narrows`, y is bf16.
inline constexpr std::string_view kGeluAndDerivative =
    "cpu.gelu_and_derivative";

// For f32, with the inputs of the gradient, and of one shape for a gate:
//   gate_and_grad(x, z, dy) -> dx, dz, y. Each may overwrite its input.
//   cross_entropy_and_grad(x, labels, dlosses) -> dx, losses. May overwrite x.
inline constexpr std::string_view kGateAndGrad = "cpu.gate_and_grad";
inline constexpr std::string_view kCrossEntropyAndGrad =
    "cpu.cross_entropy_and_grad";

// linear_cross_entropy, for f32, of a weight as it is stored:
//   stored_output_layer(x, w, labels), with `form` as in matmul_add.
//   coded_output_layer(x, codes, scales, zeros, labels), as in coded_matmul.
inline constexpr std::string_view kStoredOutputLayer =
    "cpu.stored_output_layer";
inline constexpr std::string_view kCodedOutputLayer = "cpu.coded_output_layer";

// matmul_update(a, b, w, state..., scalars...) update="KEY", with matmul's
// attributes: that update of optimizers/vocabulary.h, for f32, whose gradient
// is the product of two matrices and is never stored. With the flag `watched`
// it has a last output as below.
inline constexpr std::string_view kMatMulUpdate = "cpu.matmul_update";

// watched_update(w, gradient, state..., scalars...) update="KEY": that update,
// for f32, and then an f32 scalar that is NaN if it wrote what is not finite,
// else 0. It looks at the second moment if there is one, and otherwise at the
// weight.
inline constexpr std::string_view kWatchedUpdate = "cpu.watched_update";

// sum_of_products(x, z) axes=[..]: reduce_sum(mul(x, z)), for f32 of one shape.
inline constexpr std::string_view kSumOfProducts = "cpu.sum_of_products";

// For f32 whose last axis has several channels, and sums over all other axes:
//   centre(x, mean) -> c = x - mean, the sums of c * c. May overwrite x.
//   channel_sums(x, z) -> the sums of x, those of x * z.
inline constexpr std::string_view kCentre = "cpu.centre";
inline constexpr std::string_view kChannelSums = "cpu.channel_sums";

// narrowed(x...) of="rms_norm": in bf16, the f32 result of that op, or of
// rotary or cross_entropy_grad, whose attributes it has.
inline constexpr std::string_view kNarrowed = "cpu.narrowed";

// blank() shape=[..]: f32 of any values, for a loop to overwrite.
inline constexpr std::string_view kBlank = "cpu.blank";

// pack(w) form="panels": a weight in one of the forms of forms.h.
// unpack(w) form="panels": in row-major order, a weight that is in that form.
inline constexpr std::string_view kPack = "cpu.pack";
inline constexpr std::string_view kUnpack = "cpu.unpack";

// packed_conv(x, w), with conv's attributes: for filters in kTapPanels.
inline constexpr std::string_view kPackedConv = "cpu.packed_conv";

inline bool IsF32(const Node& node) {
  return node.output().dtype() == DType::kF32;
}

// Leaves the corner cases of empty inputs to the fallbacks.
inline bool HasF32Elements(const Node& node) {
  return IsF32(node) && std::ranges::none_of(node.inputs(), [](Value input) {
           return input.size() == 0;
         });
}

}  // namespace benday::cpu

#endif  // BENDAY_BACKENDS_CPU_OPS_H_
