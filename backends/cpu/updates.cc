// The built-in optimizers' updates, each as one loop that keeps its values in
// registers. Other optimizers' updates go through the fuser.

#include "backends/cpu/simd/updates.h"

#include <xmmintrin.h>

#include <cstdint>

#include "backends/cpu/kernels.h"
#include "backends/cpu/threads.h"
#include "core/base/status.h"
#include "optimizers/vocabulary.h"

namespace benday::cpu {
namespace {

// The moments of a weight that gets no gradient decay into subnormal numbers
// and stay there, and some processors take a hundred cycles over each. No
// weight can feel the difference from zero.
class SubnormalsAreZero {
 public:
  SubnormalsAreZero() { _mm_setcsr(previous_ | kFlushAndTreatAsZero); }
  SubnormalsAreZero(const SubnormalsAreZero&) = delete;
  SubnormalsAreZero& operator=(const SubnormalsAreZero&) = delete;
  ~SubnormalsAreZero() { _mm_setcsr(previous_); }

 private:
  static constexpr unsigned kFlushAndTreatAsZero = 0x8040;

  unsigned previous_ = _mm_getcsr();
};

Kernel Prepare(const Node& node, const KernelContext& context) {
  const UpdateRoutines routines = GetUpdateRoutines();
  auto update = routines.adam;
  if (node.is(op::kSgdUpdate)) update = routines.sgd;
  if (node.is(op::kMomentumUpdate)) update = routines.momentum;
  const size_t tensors = node.outputs().size();
  const bool is_scalar = node.input(1).size() != node.output().size();
  const Split split(node.output().size(), 0.4 * static_cast<double>(tensors),
                    context.threads);
  return {[=](const KernelArgs& args) {
    // Read first, since a weight with one element may overwrite a coefficient.
    UpdateRun common = {.gradient_is_scalar = is_scalar};
    for (size_t i = tensors + 1; i < args.inputs.size(); ++i) {
      common.scalars[i - tensors - 1] = *args.in<float>(i);
    }
    split.Run([&](int, int64_t begin, int64_t end) {
      UpdateRun run = common;
      for (size_t i = 0; i < tensors; ++i) {
        run.old_values[i] = args.in<float>(i == 0 ? 0 : i + 1) + begin;
        run.new_values[i] = args.out<float>(i) + begin;
      }
      run.gradient = args.in<float>(1) + (is_scalar ? 0 : begin);
      run.count = end - begin;
      const SubnormalsAreZero scope;
      update(run);
    });
    return absl::OkStatus();
  }};
}

}  // namespace

void AddUpdateKernels(Registry& registry) {
  for (const op::Key key :
       {op::kSgdUpdate, op::kMomentumUpdate, op::kAdamUpdate}) {
    AddKernel(registry, key, Prepare, IsF32);
  }
}

}  // namespace benday::cpu
