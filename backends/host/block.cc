#include "backends/host/block.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <utility>
#include <vector>

namespace benday::host {
namespace {

using Kind = Block::Step::Kind;

void Move(const void* from, void* to, int64_t bytes) {
  if (bytes > 0 && from != to) std::memmove(to, from, bytes);
}

}  // namespace

Block::Block(size_t parameters, int replicas)
    : bases_(replicas, std::vector<void*>(kFirstParameterBase + parameters)) {}

size_t Block::AddConstant(const void* memory) {
  for (auto& bases : bases_) bases.push_back(const_cast<void*>(memory));
  return bases_[0].size() - 1;
}

void Block::AddStep(Step step) {
  const size_t operands = step.inputs.size() + step.outputs.size();
  pointers_.resize(std::max(pointers_.size(), operands * bases_.size()));
  has_collective_ |= step.kind == Kind::kCollective ||
                     std::ranges::any_of(step.regions, &Block::has_collective_);
  steps_.push_back(std::move(step));
}

absl::Status Block::Run(const Frame& frame) {
  for (int r = frame.first_replica; r < frame.end_replica; ++r) {
    bases_[r][kArenaBase] = frame.arena + r * frame.arena_stride;
    bases_[r][kStreamingBase] =
        frame.streaming_arena + r * frame.streaming_stride;
  }
  Frame now = frame;
  for (size_t i = 0; i < steps_.size(); ++i) {
    if (i == stops_) now.stopper = nullptr;
    if (now.stopper != nullptr) {
      ABSL_RETURN_IF_ERROR(now.stopper->Pass(steps_[i].bytes));
    }
    ABSL_RETURN_IF_ERROR(RunStep(steps_[i], now));
  }
  for (int r = frame.first_replica; r < frame.end_replica; ++r) {
    for (const Copy& copy : epilogue_) {
      Move(Resolve(r, copy.from), Resolve(r, copy.to), copy.bytes);
    }
  }
  return absl::OkStatus();
}

void Block::CopyResult(int replica, size_t result, void* to) const {
  Move(Resolve(replica, results_[result].from), to, results_[result].bytes);
}

absl::Status Block::RunStep(const Step& step, const Frame& frame) {
  const int first = frame.first_replica;
  const int end = frame.end_replica;
  if (step.kind == Kind::kKernel) {
    for (int r = first; r < end; ++r) {
      ABSL_RETURN_IF_ERROR(RunKernel(step, r, r + 1, frame.scratch));
    }
    return absl::OkStatus();
  }
  if (step.kind == Kind::kCollective) {
    if (end - first == std::ssize(bases_)) {
      return RunKernel(step, first, end, frame.scratch);
    }
    return InContext(step.node->origin().source,
                     Invalid("it needs every replica, but they took different ",
                             "branches"));
  }
  Frame inner = frame;
  inner.arena += step.arena_offset;
  inner.streaming_arena += step.streaming_offset;
  if (step.kind == Kind::kCall) return RunCall(step, *step.regions[0], inner);
  return step.kind == Kind::kBranch ? RunBranch(step, inner)
                                    : RunLoop(step, inner);
}

absl::Status Block::RunKernel(const Step& step, int first, int end,
                              void* scratch) {
  void** next = pointers_.data();
  for (int r = first; r < end; ++r) {
    for (Address input : step.inputs) *next++ = Resolve(r, input);
  }
  void** const outputs = next;
  for (int r = first; r < end; ++r) {
    for (Address output : step.outputs) *next++ = Resolve(r, output);
  }
  const absl::Status status =
      step.kernel({absl::MakeConstSpan(pointers_.data(), outputs),
                   absl::MakeSpan(outputs, next), scratch, first});
  return status.ok() ? status : InContext(step.node->origin().source, status);
}

absl::Status Block::RunCall(const Step& step, Block& callee,
                            const Frame& inner) {
  const size_t skipped = step.kind == Kind::kBranch ? 1 : 0;
  for (int r = inner.first_replica; r < inner.end_replica; ++r) {
    for (size_t i = skipped; i < step.inputs.size(); ++i) {
      callee.Bind(r, i - skipped, Resolve(r, step.inputs[i]));
    }
  }
  ABSL_RETURN_IF_ERROR(callee.Run(inner));
  for (int r = inner.first_replica; r < inner.end_replica; ++r) {
    for (size_t i = 0; i < step.outputs.size(); ++i) {
      callee.CopyResult(r, i, Resolve(r, step.outputs[i]));
    }
  }
  return absl::OkStatus();
}

// Neighbours that agree on the condition stay together.
absl::Status Block::RunBranch(const Step& step, const Frame& inner) {
  const auto taken = [&](int replica) {
    return *static_cast<const bool*>(Resolve(replica, step.inputs[0])) ? 0 : 1;
  };
  Frame team = inner;
  for (; team.first_replica < inner.end_replica;
       team.first_replica = team.end_replica) {
    const int region = taken(team.first_replica);
    team.end_replica = team.first_replica + 1;
    while (team.end_replica < inner.end_replica &&
           taken(team.end_replica) == region) {
      ++team.end_replica;
    }
    ABSL_RETURN_IF_ERROR(RunCall(step, *step.regions[region], team));
  }
  return absl::OkStatus();
}

// The carried values live in the outputs, where the body updates them.
absl::Status Block::RunLoop(const Step& step, const Frame& inner) {
  Block& body = *step.regions[0];
  int64_t index = 0;
  int64_t end = step.count;
  size_t arguments = step.inputs.size();
  if (step.kind == Kind::kStage) {
    index = *static_cast<const int64_t*>(
        Resolve(inner.first_replica, step.inputs[--arguments]));
    end = index >= 0 && index < step.count ? index + 1 : index;
  }
  for (int r = inner.first_replica; r < inner.end_replica; ++r) {
    body.Bind(r, 0, &index);
    for (size_t i = 0; i < arguments; ++i) {
      void* argument = Resolve(r, step.inputs[i]);
      if (i < step.outputs.size()) {
        void* carried = Resolve(r, step.outputs[i]);
        Move(std::exchange(argument, carried), carried, body.results_[i].bytes);
      }
      body.Bind(r, i + 1, argument);
    }
  }
  for (; index < end; ++index) {
    if (inner.stopper != nullptr) {
      ABSL_RETURN_IF_ERROR(inner.stopper->Pass(0));
      if (inner.stopper->hurries() && !body.has_collective_) break;
    }
    ABSL_RETURN_IF_ERROR(body.Run(inner));
  }
  return absl::OkStatus();
}

}  // namespace benday::host
