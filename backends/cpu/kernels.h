// The parts of the cpu backend.

#ifndef BENDAY_BACKENDS_CPU_KERNELS_H_
#define BENDAY_BACKENDS_CPU_KERNELS_H_

#include <algorithm>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "core/base/dtype.h"
#include "core/ir/graph.h"
#include "core/plugin/backend.h"
#include "core/plugin/registry.h"
#include "ops/vocabulary.h"

namespace benday::cpu {

inline constexpr char kBackend[] = "cpu";

// fused(x...) {region}: the region's results, in one pass over memory. Its
// nodes are elementwise, and its results have one size.
inline constexpr std::string_view kFused = "cpu.fused";

// matmul_add(a, b, term...), with matmul's attributes: the product plus a row,
// a tensor of its own size, or one of each. May overwrite that tensor.
inline constexpr std::string_view kMatMulAdd = "cpu.matmul_add";

// matmul_mul(a, b, factor), with matmul's attributes: the product times a
// tensor of its own size, which it may overwrite.
inline constexpr std::string_view kMatMulMul = "cpu.matmul_mul";

// Whether a product may become one.
bool TakesFactor(const Node& product);

// gelu_and_slope(x) -> y, dy/dx, with gelu's attribute, for f32.
inline constexpr std::string_view kGeluAndSlope = "cpu.gelu_and_slope";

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

// From this size, an activation is worth computing again for the backward pass,
// if that is cheap. It would have left the caches by then.
inline constexpr int64_t kLargeActivationBytes = 8 << 20;

inline bool IsF32(const Node& node) {
  return node.output().dtype() == DType::kF32;
}

// Leaves the corner cases of empty inputs to the fallbacks.
inline bool HasF32Elements(const Node& node) {
  return IsF32(node) && std::ranges::none_of(node.inputs(), [](Value input) {
           return input.size() == 0;
         });
}

// The producer of an input, through any reshapes, if it is an `op`. With
// `sole`, nothing else may read what lies between.
inline const Node* SourceOf(const Node& node, int input, std::string_view op,
                            bool sole) {
  for (const Node* user = &node; !sole || user->input(input).has_one_use();
       input = 0) {
    const Node* reshape = user->ProducerOf(input, op::kReshape);
    if (reshape == nullptr) return user->ProducerOf(input, op);
    user = reshape;
  }
  return nullptr;
}

inline Value BeforeReshapes(Value value) {
  while (value.producer() != nullptr && value.producer()->is(op::kReshape)) {
    value = value.producer()->input();
  }
  return value;
}

// For a class with Code(node, threads), scratch_bytes() and Run(args).
template <typename Code>
Kernel KernelOf(const Node& node, const KernelContext& context) {
  const auto code = std::make_shared<const Code>(node, context.threads);
  const auto run = [code](const KernelArgs& args) {
    code->Run(args);
    return absl::OkStatus();
  };
  return {run, code->scratch_bytes()};
}

// Nodes that `supports` refuses get the reference kernel or, if composite, are
// decomposed. A kernel never sees a node whose outputs are all empty.
inline void AddKernel(
    Registry& registry, std::string_view op,
    std::function<Kernel(const Node&, const KernelContext&)> prepare,
    std::function<bool(const Node&)> supports = nullptr) {
  registry.AddKernel(
      {kBackend, std::string(op), std::move(prepare), std::move(supports)});
}

void AddAttentionKernels(Registry& registry);
void AddConvolutionKernels(Registry& registry);
void AddElementwiseKernels(Registry& registry);
void AddMatMulKernels(Registry& registry);
void AddMovementKernels(Registry& registry);
void AddPoolingKernels(Registry& registry);
void AddReductionKernels(Registry& registry);
void AddRowKernels(Registry& registry);
void AddUpdateKernels(Registry& registry);

// The pass that gives convolutions the layout that their kernels need.
void AddChannelsLast(Registry& registry);

// The pass that drops large outputs of GELU until the backward pass needs them.
void AddGeluRepeating(Registry& registry);

// The passes that make the ops of attention_ops.h.
void AddAttentionKeeping(Registry& registry);
void AddAttentionPacking(Registry& registry);

// Each adds an op above, and the passes that make it.
void AddFusion(Registry& registry);
void AddGeluSlopes(Registry& registry);
void AddMatMulFolding(Registry& registry);
void AddSumFolding(Registry& registry);
void AddUpdateFolding(Registry& registry);

}  // namespace benday::cpu

#endif  // BENDAY_BACKENDS_CPU_KERNELS_H_
