// The sum of a gradient over all the replicas of one process.

#include <algorithm>
#include <array>
#include <cstdint>

#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/threads.h"
#include "core/base/rounding.h"
#include "core/base/status.h"
#include "ops/vocabulary.h"

namespace benday::cpu {
namespace {

constexpr int64_t kBlock = 512;

// In doubles, so it has the bits of the reference kernel, which takes the rest.
void SumBlock(const KernelArgs& args, int replicas, int64_t first,
              int64_t count) {
  std::array<double, kBlock> total;
  std::copy_n(args.in<float>(0) + first, count, total.data());
  for (int r = 1; r < replicas; ++r) {
    const float* terms = args.in<float>(r) + first;
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) total[i] += terms[i];
  }
  float* sums = args.out<float>(0) + first;
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) sums[i] = static_cast<float>(total[i]);
  for (int r = 1; r < replicas; ++r) {
    std::copy_n(sums, count, args.out<float>(r) + first);
  }
}

Kernel Prepare(const Node& node, const KernelContext& context) {
  const int replicas = static_cast<int>(node.attrs().GetInt("replicas"));
  const int64_t size = node.output().size();
  const Split split(CeilDiv(size, kBlock),
                    static_cast<double>(replicas * kBlock), context.threads);
  return {[=](const KernelArgs& args) {
    split.Share([&](int, int64_t begin, int64_t end) {
      for (int64_t i = begin * kBlock; i < end * kBlock; i += kBlock) {
        SumBlock(args, replicas, i, std::min(kBlock, size - i));
      }
    });
    return absl::OkStatus();
  }};
}

bool Supports(const Node& node) {
  const int64_t replicas = node.attrs().GetInt("replicas");
  return IsF32(node) && node.attrs().GetString("combine", "add") == "add" &&
         node.attrs().GetInt("group_size", replicas) == replicas;
}

}  // namespace

void AddCollectiveKernels(Registry& registry) {
  AddKernel(registry, op::kAllReduce, Prepare, Supports);
}

}  // namespace benday::cpu
