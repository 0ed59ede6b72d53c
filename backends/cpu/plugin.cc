// The cpu backend: vectorised and threaded kernels, over the reference ones.

#include "core/plugin/plugin.h"

#include "backends/cpu/attention_ops.h"
#include "backends/cpu/backend.h"
#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/passes/passes.h"

namespace benday::cpu {
namespace {

void AddAll(Registry& registry) {
  registry.AddBackend({kBackend, CreateBackend});
  AddAttentionOps(registry);
  AddAttentionKeeping(registry);
  AddAttentionNarrowing(registry);
  AddAttentionPacking(registry);
  AddAttentionTrimming(registry);
  AddBatchStatistics(registry);
  AddBlankStacks(registry);
  AddBranchFolding(registry);
  AddChannelsLast(registry);
  AddCodedProducts(registry);
  AddFusion(registry);
  AddRepeating(registry);
  AddGeluDerivatives(registry);
  AddGradientSharing(registry);
  AddGroupNorms(registry);
  AddKernelChoice(registry);
  AddLateWidening(registry);
  AddLoopChains(registry);
  AddLoopPacking(registry);
  AddMatMulFolding(registry);
  AddOutputLayers(registry);
  AddProductNarrowing(registry);
  AddRoundedProducts(registry);
  AddRowNarrowing(registry);
  AddSumFolding(registry);
  AddUpdateFolding(registry);
  AddWeightPacking(registry);
  AddAttentionKernels(registry);
  AddBlendingKernels(registry);
  AddCollectiveKernels(registry);
  AddConvolutionKernels(registry);
  AddElementwiseKernels(registry);
  AddMatMulKernels(registry);
  AddMovementKernels(registry);
  AddOrderingKernels(registry);
  AddOutputLayerKernels(registry);
  AddPoolingKernels(registry);
  AddReductionKernels(registry);
  AddRowKernels(registry);
  AddUpdateKernels(registry);
}

}  // namespace
}  // namespace benday::cpu

BENDAY_PLUGIN(registry) { benday::cpu::AddAll(registry); }
