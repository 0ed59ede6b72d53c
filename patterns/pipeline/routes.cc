#include "patterns/pipeline/routes.h"

#include <algorithm>
#include <limits>
#include <vector>

#include "core/ir/alias_analysis.h"
#include "ops/vocabulary.h"
#include "patterns/step.h"

namespace benday::pipeline {

Routes::Routes(const Graph& flat, const StepLoop& loop, int turn)
    : turn_(turn),
      varies_(flat.value_count()),
      stages_(flat.value_count(), std::numeric_limits<int>::max()) {
  for (Value parameter : flat.parameters()) {
    varies_[parameter.id()] = parameter.kind() == ValueKind::kInput;
  }
  // Weights are read as they are in each stage, but statistics and sums move on
  // with every part.
  for (const Result& result : loop.carried()) {
    const Node* producer = result.value.producer();
    if (result.tied_to && producer != nullptr &&
        producer->origin().role != Role::kUpdate) {
      varies_[result.tied_to.id()] = true;
    }
  }
  for (const Node* node : loop.nodes()) {
    const int stage = std::max(node->origin().placement.period, 0);
    bool varies = false;
    for (Value input : node->inputs()) {
      varies = varies || varies_[input.id()];
      if (input.producer() == nullptr) {
        stages_[input.id()] = std::min(stages_[input.id()], stage);
      }
    }
    for (Value output : node->outputs()) {
      varies_[output.id()] = varies;
      stages_[output.id()] = stage;
    }
  }
  for (int& stage : stages_) {
    if (stage == std::numeric_limits<int>::max()) stage = 0;
  }
  for (const Node* node : loop.nodes()) {
    for (Value input : node->inputs()) Bring(input, StageOf(node->output()));
  }
}

bool Routes::IsRemade(Value value, int stage) const {
  if (!varies_[value.id()]) return true;
  const Node* producer = value.producer();
  return producer != nullptr && StageOf(value) < stage && IsView(*producer) &&
         !CanFail(*producer) && producer->input().size() == value.size();
}

bool Routes::IsRouted(const Node& node) const {
  return node.is(op::kCopy) && varies_[node.input().id()] &&
         StageOf(node.input()) < StageOf(node.output());
}

void Routes::Bring(Value value, int stage) {
  // A stage's copy of a routed value is that value, and needs no second stash.
  while (varies_[value.id()] && value.producer() != nullptr &&
         (IsRemade(value, stage) || IsRouted(*value.producer()))) {
    value = value.producer()->input();
  }
  while (varies_[value.id()] && StageOf(value) < stage &&
         brought_.emplace(value.id(), stage).second) {
    const int mirror = 2 * turn_ - stage;
    const bool is_stash = stage > turn_ && StageOf(value) <= mirror;
    const int from = is_stash ? mirror : stage - 1;
    routes_.push_back({value, from, stage, is_stash});
    stage = from;
  }
}

}  // namespace benday::pipeline
