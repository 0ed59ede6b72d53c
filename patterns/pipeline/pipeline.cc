// Pipelining. The loop over the parts becomes one over cycles: in cycle c,
// stage s works on part c - s, if there is one, and then every stage hands its
// values to the next. Besides what a plain loop carries, this one carries a
// buffer for each route and, for a copy, one more on the sender's side.

#include <algorithm>
#include <cstdint>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "core/plugin/plugin.h"
#include "ops/op_builder.h"
#include "ops/regions.h"
#include "patterns/pipeline/routes.h"
#include "patterns/step.h"
#include "patterns/step_loop.h"
#include "patterns/strategy/strategy.h"

namespace benday::pipeline {
namespace {

class Pipeliner {
 public:
  Pipeliner(const Program& program, const PassContext& context)
      : strategy_(StrategyOf(context)),
        devices_(StageDevices(program)),
        turn_(static_cast<int>(devices_.size()) - 1),
        stages_(context.training != nullptr ? 2 * turn_ + 1 : turn_ + 1),
        loop_(context, *program.graph),
        routes_(*program.graph, loop_, turn_) {}

  absl::StatusOr<std::unique_ptr<Graph>> Run() {
    Values start = loop_.Start();
    for (size_t i = 0; i < start.size(); ++i) {
      const int stage = routes_.StageOf(loop_.carried()[i].value);
      stages_[std::min(stage, StageCount() - 1)].results.push_back(i);
    }
    for (const Node* node : loop_.nodes()) {
      const int stage = routes_.StageOf(node->output());
      if (!routes_.IsRemade(node->output(), stage) &&
          !routes_.IsRouted(*node)) {
        stages_[stage].nodes.push_back(node);
      }
    }
    for (const Route& route : routes_.all()) AddBuffers(route, start);
    loop_.builder().set_origin({});
    return loop_.Finish(
        EmitRepeated(loop_.builder(), loop_.count() + StageCount() - 1, start,
                     {}, [&](Builder& b, Value cycle, const Values& now) {
                       return EmitCycle(b, cycle, now);
                     }));
  }

 private:
  // A route, and the positions among the carried values of its two ends.
  struct Link {
    const Route* route;
    size_t written;
    size_t read;
  };

  struct StagePlan {
    std::vector<const Node*> nodes;
    std::vector<size_t> results;  // Positions among the carried values.
    std::vector<Link> outgoing;
    std::map<int, Link> incoming;  // By value id.
  };

  int StageCount() const { return static_cast<int>(stages_.size()); }

  Origin OriginIn(int stage, Value value = {}) const {
    const Node* producer = value.producer();
    return {.placement = {devices_[std::min(stage, 2 * turn_ - stage)], stage},
            .role = stage > turn_ ? Role::kBackward : Role::kForward,
            .tensor = producer ? producer->origin().tensor : value.name()};
  }

  void AddBuffers(const Route& route, Values& start) {
    Builder& b = loop_.builder();
    Link link = {&route, start.size(), start.size()};
    TensorType type = route.value.type();
    if (route.is_stash) {
      type.shape.insert(type.shape.begin(), route.depth());
      if (StorageOfActivation(strategy_, route.value).off_chip) {
        type.space = MemorySpace::kStreaming;
      }
    }
    b.set_origin(OriginIn(route.from, route.value));
    start.push_back(EmitZeros(b, type));
    if (!route.is_stash) {
      link.read = start.size();
      b.set_origin(OriginIn(route.to, route.value));
      start.push_back(EmitZeros(b, type));
    }
    stages_[route.from].outgoing.push_back(link);
    stages_[route.to].incoming[route.value.id()] = link;
  }

  Values EmitCycle(Builder& b, Value cycle, Values state) {
    for (int stage = 0; stage < StageCount(); ++stage) {
      std::vector<size_t> written = stages_[stage].results;
      for (const Link& link : stages_[stage].outgoing) {
        written.push_back(link.written);
      }
      if (written.empty()) continue;
      Values carried;
      for (size_t slot : written) carried.push_back(state[slot]);
      b.set_origin({.placement = OriginIn(stage).placement});
      const Values next = EmitRepeated(
          b, loop_.count(), carried, OpBuilder(b).Sub(cycle, stage),
          [&](Builder& inner, Value part, const Values& now) {
            Values seen = state;
            for (size_t i = 0; i < now.size(); ++i) seen[written[i]] = now[i];
            return EmitStage(inner, stage, part, seen);
          });
      for (size_t i = 0; i < next.size(); ++i) state[written[i]] = next[i];
    }
    for (const StagePlan& plan : stages_) {
      for (const auto& [route, written, read] : plan.outgoing) {
        if (route->is_stash) continue;
        b.set_origin(OriginIn(route->to, route->value));
        state[read] = b.Emit(op::kCopy, state[written]);
      }
    }
    return state;
  }

  Values EmitStage(Builder& b, int stage, Value part, const Values& state) {
    const StagePlan& plan = stages_[stage];
    NodeCopier copier(b, [&](Value value) -> Value {
      if (const auto in = plan.incoming.find(value.id());
          in != plan.incoming.end()) {
        const Value buffer = state[in->second.read];
        if (!in->second.route->is_stash) return buffer;
        b.set_origin(OriginIn(stage, value));
        return b.Emit(op::kRestore, {buffer, part});
      }
      const Node* producer = value.producer();
      if (producer == nullptr) return loop_.Argument(b, value, part, state);
      if (routes_.IsRouted(*producer)) return copier.Get(producer->input());
      // A view follows its input to this device.
      Origin origin = producer->origin();
      origin.placement.period = stage;
      if (routes_.Varies(value)) origin.placement = OriginIn(stage).placement;
      copier.Copy(*producer, std::move(origin));
      return copier.Get(value);
    });
    for (const Node* node : plan.nodes) copier.Copy(*node, node->origin());

    Values next;
    const auto get = [&](Value original) {
      b.InsertBefore(nullptr);
      b.set_origin(OriginIn(stage, original));
      const Value value = copier.Get(original);
      if (value.graph() == &b.graph()) EmitAfter(b, value);
      b.set_origin(OriginIn(stage, original));
      return value;
    };
    for (size_t slot : plan.results) {
      const Value value = get(loop_.carried()[slot].value);
      next.push_back(loop_.Carry(b, slot, state[slot], value, part));
    }
    for (const auto& [route, written, read] : plan.outgoing) {
      const Value value = get(route->value);
      next.push_back(route->is_stash
                         ? b.Emit(op::kStash, {state[written], part, value})
                         : value);
    }
    return next;
  }

  const Strategy& strategy_;
  std::vector<int> devices_;
  int turn_;  // The stage that ends the forward pass and starts the backward.
  std::vector<StagePlan> stages_;
  StepLoop loop_;
  Routes routes_;
};

absl::StatusOr<bool> Pipeline(Program& program, const PassContext& context) {
  if (StageDevices(program).size() < 2) return false;
  ABSL_ASSIGN_OR_RETURN(std::unique_ptr<Graph> graph,
                        Pipeliner(program, context).Run());
  program.graph = std::move(graph);
  return true;
}

}  // namespace
}  // namespace benday::pipeline

BENDAY_PLUGIN(registry) {
  registry.AddPass({.name = "pipeline",
                    .section = benday::Section::kSaveMemory,
                    .after = {"repeat?", "copy_between_devices"},
                    .before = {"recompute_for_budget?"},
                    .run = benday::pipeline::Pipeline,
                    .required = true,
                    .summary = "Makes the loop of a pipeline"});
}
