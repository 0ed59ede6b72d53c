#include "backends/host/lockstep.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "core/base/rounding.h"
#include "ops/vocabulary.h"

namespace benday::host {

Kernel SpanningRanks(const Node& collective, Kernel whole,
                     Communicator& ranks) {
  const int64_t replicas = collective.attrs().GetInt("replicas");
  const bool has_operand = !collective.is(op::kReplicaIndex);
  const bool communicates = has_operand && !collective.is(op::kShard);
  const int64_t operand = has_operand ? collective.input().type().bytes() : 0;
  const int64_t result = collective.output().type().bytes();
  const int64_t operands_at = RoundUp(whole.scratch_bytes, kAlignment);
  const int64_t results_at =
      operands_at + RoundUp(replicas * operand, kAlignment);
  const std::string what =
      absl::StrCat("the ", collective.op(), " of ", operand, " bytes");
  return {
      [=, &ranks, run = std::move(whole.run),
       inputs = std::vector<const void*>(replicas),
       outputs = std::vector<void*>(replicas)](
          const KernelArgs& args) mutable -> absl::Status {
        auto* operands = static_cast<std::byte*>(args.scratch) + operands_at;
        auto* results = static_cast<std::byte*>(args.scratch) + results_at;
        for (int64_t r = 0; r < replicas; ++r) {
          inputs[r] = operands + (r * operand);
          outputs[r] = results + (r * result);
        }
        const int own = static_cast<int>(args.outputs.size());
        for (int i = 0; i < own; ++i) {
          const int r = (ranks.rank() * own) + i;
          outputs[r] = args.outputs[i];
          if (!has_operand) continue;
          std::copy_n(args.in<std::byte>(i), operand, operands + (r * operand));
        }
        if (communicates) {
          ABSL_RETURN_IF_ERROR(ranks.Agree(what));
          ABSL_RETURN_IF_ERROR(ranks.Run({Exchange::Kind::kAllGather,
                                          DType::kU8,
                                          {{operands, replicas * operand}}}));
        }
        return run({inputs, outputs, args.scratch});
      },
      results_at + (replicas * result), whole.held_bytes};
}

Kernel AgreementOf(Communicator& ranks) {
  return {[&ranks](const KernelArgs& /*args*/) {
    return ranks.Agree("the end of the checks");
  }};
}

}  // namespace benday::host
