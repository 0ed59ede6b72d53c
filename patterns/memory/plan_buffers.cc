#include <algorithm>
#include <cstdint>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "core/ir/alias_analysis.h"
#include "core/ir/op.h"
#include "patterns/memory/arena.h"
#include "patterns/memory/passes.h"

namespace benday {
namespace {

using Base = Location::Base;

// So that a region which many nodes share is planned once.
using RegionPlans = std::map<const Graph*, std::shared_ptr<const BufferPlan>>;

class Planner {
 public:
  Planner(const Graph& graph, RegionPlans& region_plans)
      : graph_(graph),
        region_plans_(region_plans),
        aliases_(graph),
        owns_memory_(graph.value_count()) {
    plan_.locations.resize(graph.value_count());
  }

  BufferPlan Run() && {
    for (Value parameter : graph_.parameters()) {
      Place(parameter) = {Base::kParameter, parameter.index()};
    }
    for (const Result& result : graph_.results()) {
      PlaceIfConstant(result.value);
      if (result.tied_to) PlaceInParameter(result.value, result.tied_to);
    }
    for (const Node* node : graph_.nodes()) PlaceOutputs(*node);
    PlanEpilogue();
    plan_.arena_bytes = device_.size();
    plan_.streaming_arena_bytes = streaming_.size();
    return std::move(plan_);
  }

 private:
  Location& Place(Value value) { return plan_.locations[value.id()]; }

  void PlaceIfConstant(Value value) {
    if (value.constant() != nullptr) {
      Place(value) = {Base::kConstant, value.id()};
    }
  }

  // Computes `value` in the memory of `parameter` if that is safe, and likewise
  // the chain of values that it can overwrite.
  void PlaceInParameter(Value value, Value parameter) {
    if (!aliases_.CoversRoot(value)) return;
    const auto fits = [&](Value root) {
      return root.producer() != nullptr && Place(root).base == Base::kNone &&
             aliases_.CanOverwrite(root, parameter) &&
             (parameter.kind() != ValueKind::kVariable ||
              aliases_.Definition(root) > aliases_.last_check());
    };
    for (Value root = aliases_.Root(value); fits(root);) {
      Place(root) = Place(parameter);
      const Value writer = root;
      for (Value input : writer.producer()->inputs()) {
        if (aliases_.CanOverwrite(writer, input) &&
            fits(aliases_.Root(input))) {
          root = aliases_.Root(input);
        }
      }
    }
  }

  void PlaceOutputs(const Node& node) {
    for (Value input : node.inputs()) PlaceIfConstant(input);
    for (Value output : node.outputs()) {
      if (const Value root = aliases_.Root(output); root != output) {
        Place(output) = Place(root);
        Place(output).offset += aliases_.Offset(output);
      } else if (Place(output).base == Base::kNone) {
        Place(output) = ReuseOrAllocate(output);
        owns_memory_[output.id()] = true;
      }
    }
    if (RunsRegions(node)) PlanRegions(node);
    for (const Values* values : {&node.inputs(), &node.outputs()}) {
      for (Value value : *values) {
        const Value root = aliases_.Root(value);
        if (owns_memory_[root.id()] &&
            aliases_.LastUse(root) == aliases_.Position(node)) {
          ArenaFor(root).Free(Place(root).offset, root.type().bytes());
          owns_memory_[root.id()] = false;
        }
      }
    }
  }

  Location ReuseOrAllocate(Value output) {
    for (Value input : output.producer()->inputs()) {
      const Value root = aliases_.Root(input);
      if (owns_memory_[root.id()] && aliases_.CanOverwrite(output, root)) {
        owns_memory_[root.id()] = false;
        return Place(root);
      }
    }
    return Allocate(output);
  }

  Arena& ArenaFor(Value value) {
    return value.type().space == MemorySpace::kDevice ? device_ : streaming_;
  }

  Location Allocate(Value value) {
    Arena& arena = ArenaFor(value);
    return {&arena == &device_ ? Base::kArena : Base::kStreamingArena, 0,
            arena.Allocate(value.type().bytes())};
  }

  void PlanRegions(const Node& node) {
    BufferPlan::Nested& nested = plan_.nested[node.id()];
    int64_t bytes = 0;
    int64_t streaming_bytes = 0;
    for (const Region& region : node.regions()) {
      std::shared_ptr<const BufferPlan>& inner = region_plans_[region.get()];
      if (inner == nullptr) {
        inner =
            std::make_shared<BufferPlan>(Planner(*region, region_plans_).Run());
      }
      nested.plans.push_back(inner);
      bytes = std::max(bytes, inner->arena_bytes);
      streaming_bytes = std::max(streaming_bytes, inner->streaming_arena_bytes);
    }
    nested.offset = device_.Allocate(bytes);
    nested.streaming_offset = streaming_.Allocate(streaming_bytes);
    device_.Free(nested.offset, bytes);
    streaming_.Free(nested.streaming_offset, streaming_bytes);
  }

  bool NeedsCopy(const Result& result) {
    return result.tied_to && result.value.size() > 0 &&
           Place(result.value) != Place(result.tied_to);
  }

  void PlanEpilogue() {
    std::vector<bool> overwritten(graph_.parameters().size());
    for (const Result& result : graph_.results()) {
      if (NeedsCopy(result)) overwritten[result.tied_to.index()] = true;
    }
    std::vector<BufferPlan::Copy> stores;
    for (const Result& result : graph_.results()) {
      const int64_t bytes = result.value.type().bytes();
      Location place = Place(result.value);
      if (place.base == Base::kParameter && overwritten[place.index]) {
        const Location saved = Allocate(result.value);
        plan_.epilogue.push_back({std::exchange(place, saved), saved, bytes});
      }
      if (NeedsCopy(result)) {
        stores.push_back({place, Place(result.tied_to), bytes});
      }
      plan_.results.push_back(result.tied_to ? Place(result.tied_to) : place);
    }
    plan_.epilogue.insert(plan_.epilogue.end(), stores.begin(), stores.end());
  }

  const Graph& graph_;
  RegionPlans& region_plans_;
  AliasAnalysis aliases_;
  BufferPlan plan_;
  Arena device_;
  Arena streaming_;
  std::vector<bool> owns_memory_;  // By value id: it is to free its block.
};

}  // namespace

BufferPlan PlanBuffers(const Graph& graph) {
  RegionPlans region_plans;
  return Planner(graph, region_plans).Run();
}

}  // namespace benday
