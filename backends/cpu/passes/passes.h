// The cpu backend's passes, and what they share.

#ifndef BENDAY_BACKENDS_CPU_PASSES_PASSES_H_
#define BENDAY_BACKENDS_CPU_PASSES_PASSES_H_

#include <cstdint>
#include <optional>
#include <string>

#include "backends/cpu/ops.h"  // IWYU pragma: export
#include "core/plugin/registry.h"
#include "patterns/matchers.h"  // IWYU pragma: export

namespace benday::cpu {

// From this size, an activation is worth computing again for the backward pass,
// if that is cheap. It would have left the caches by then.
inline constexpr int64_t kLargeActivationBytes = 8 << 20;

// The bf16 tensor that a factor is a widening of, before any reshapes, or null.
inline Value NarrowSourceOf(Value factor) {
  const Node* cast = BeforeReshapes(factor).producer();
  const bool widens = cast != nullptr && cast->is(op::kCast) && IsF32(*cast) &&
                      cast->input().dtype() == DType::kBF16;
  return widens ? cast->input() : Value();
}

// What `narrow` is a rounding of, or null.
inline Value WideSourceOf(Value narrow) {
  const Node* cast = BeforeReshapes(narrow).producer();
  return cast != nullptr && cast->is(op::kCast) &&
                 cast->input().dtype() == DType::kF32
             ? cast->input()
             : Value();
}

// A right factor as it lies in memory.
struct Stored {
  Value weight;
  std::string form;
};

// Absent for plain floats, and for what a step computes.
std::optional<Stored> StoredBehind(Value factor);

// Whether oneDNN is to take both factors from there.
bool MultipliesNarrow(const Backend& backend, const Node& product);

// The passes that give convolutions the layout that their kernels need, and let
// the norms between them keep it.
void AddChannelsLast(Registry& registry);
void AddGroupNorms(Registry& registry);

// The pass that drops large outputs of GELU until the backward pass needs them.
void AddRepeating(Registry& registry);

// The pass that keeps narrow operands narrow until they are read.
void AddLateWidening(Registry& registry);

// The passes that pack a loop's weights before it, and divide its rows.
void AddLoopChains(Registry& registry);
void AddLoopPacking(Registry& registry);

// The pass that gives products the flag `rounds`.
void AddRoundedProducts(Registry& registry);

// The pass that gives products the attribute `gives`.
void AddProductNarrowing(Registry& registry);

// The pass that gives products the flag `branch`.
void AddBranchFolding(Registry& registry);

// The passes that make the ops of attention_ops.h.
void AddAttentionKeeping(Registry& registry);
void AddAttentionNarrowing(Registry& registry);
void AddAttentionPacking(Registry& registry);
void AddAttentionTrimming(Registry& registry);

// Each adds an op of ops.h, and the passes that make it.
void AddBatchStatistics(Registry& registry);
void AddBlankStacks(Registry& registry);
void AddCodedProducts(Registry& registry);
void AddFusion(Registry& registry);
void AddGeluDerivatives(Registry& registry);
void AddGradientSharing(Registry& registry);
void AddKernelChoice(Registry& registry);
void AddMatMulFolding(Registry& registry);
void AddOutputLayers(Registry& registry);
void AddRowNarrowing(Registry& registry);
void AddSumFolding(Registry& registry);
void AddUpdateFolding(Registry& registry);
void AddWeightPacking(Registry& registry);

}  // namespace benday::cpu

#endif  // BENDAY_BACKENDS_CPU_PASSES_PASSES_H_
