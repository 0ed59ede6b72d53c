#include "backends/cpu/onednn/matmul.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>
#include <vector>

#include "backends/cpu/onednn/call.h"
#include "backends/cpu/ops.h"

namespace benday::cpu {
namespace {

constexpr int kWholeTerm = DNNL_ARG_ATTR_MULTIPLE_POST_OP(0) | DNNL_ARG_SRC_1;

// If every matrix of a meets the same b, they are one tall matrix.
bool IsTall(const Node& node) {
  const Value b = node.input(1);
  return !node.attrs().GetBool("transpose_a") &&
         b.size() == b.dim(-2) * b.dim(-1);
}

Desc DescOf(const Node& node, Value x, bool transposed = false) {
  Shape shape = x.shape();
  if (IsTall(node)) {
    shape = {x.size() / x.dim(-1), x.dim(-1)};
  } else {
    shape.insert(shape.begin(), node.output().rank() - x.rank(), 1);
  }
  Ints strides = RowMajorStrides(shape);
  if (transposed) {
    std::swap(shape.back(), shape.end()[-2]);
    std::swap(strides.back(), strides.end()[-2]);
  }
  return {shape, OneDnnType(x.dtype()), strides};
}

// Throws if oneDNN has no code for the node.
dnnl::primitive_desc Describe(const Node& node) {
  const Terms terms(node);
  const Desc result = DescOf(node, node.output());
  dnnl::post_ops after;
  if (terms.addend > 0)
    after.append_binary(dnnl::algorithm::binary_add, result);
  if (terms.factor > 0)
    after.append_binary(dnnl::algorithm::binary_mul, result);
  dnnl::primitive_attr attr = WithOurScratch();
  attr.set_post_ops(after);
  return dnnl::matmul::primitive_desc(
      Engine(),
      DescOf(node, node.input(0), node.attrs().GetBool("transpose_a")),
      DescOf(node, node.input(1), node.attrs().GetBool("transpose_b")),
      terms.bias > 0 ? DescOf(node, node.input(terms.bias)) : Desc(), result,
      attr);
}

// The output's, and then those of the inputs in their order.
std::vector<int> RolesOf(const Node& node) {
  std::vector<int> roles = {DNNL_ARG_DST, DNNL_ARG_SRC, DNNL_ARG_WEIGHTS};
  for (int i = 2; i < node.input_count(); ++i) {
    roles.push_back(i == Terms(node).bias ? DNNL_ARG_BIAS : kWholeTerm);
  }
  return roles;
}

class MatMul {
 public:
  MatMul(const Node& node, int threads)
      : threads_(threads),
        call_(Describe(node), RolesOf(node), threads_, layout_) {}
  MatMul(const MatMul&) = delete;
  MatMul& operator=(const MatMul&) = delete;

  int64_t scratch_bytes() const { return layout_.bytes(); }

  absl::Status Run(const KernelArgs& args) const {
    std::array<const void*, 5> memory = {args.outputs[0]};
    std::ranges::copy(args.inputs, memory.begin() + 1);
    return call_.Run({memory.data(), 1 + args.inputs.size()}, args.scratch);
  }

 private:
  OneDnnThreads threads_;
  host::ScratchLayout layout_;
  Call call_;
};

}  // namespace

bool HasOneDnnMatMul(const Node& node) {
  return !TunedCodeName([&] { return Describe(node); }).empty();
}

absl::StatusOr<Kernel> PrepareOneDnnMatMul(const Node& node,
                                           const KernelContext& context) {
  return OneDnnKernelOf<MatMul>(node, context);
}

}  // namespace benday::cpu
