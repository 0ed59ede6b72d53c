#include "core/ir/buffer_plan.h"

#include <algorithm>
#include <cstdint>
#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "absl/strings/str_format.h"
#include "core/ir/alias_analysis.h"
#include "core/ir/op.h"

namespace benday {
namespace {

using Base = Location::Base;

bool Overlap(const Location& a, int64_t a_bytes, const Location& b,
             int64_t b_bytes) {
  return a.base == b.base && a.index == b.index &&
         a.offset < b.offset + b_bytes && b.offset < a.offset + a_bytes;
}

// Replays the schedule, keeping track of what each byte was last given to.
class PlanVerifier {
 public:
  PlanVerifier(const Graph& graph, const BufferPlan& plan)
      : graph_(graph),
        plan_(plan),
        aliases_(graph),
        tied_(graph.parameters().size()) {}

  absl::Status Run() {
    if (plan_.locations.size() != graph_.value_count() ||
        plan_.results.size() != graph_.results().size()) {
      return Invalid("the plan is for another graph");
    }
    for (const Result& result : graph_.results()) {
      if (result.tied_to) tied_[result.tied_to.index()] = true;
    }
    for (Value parameter : graph_.parameters()) {
      occupants_[{Base::kParameter, parameter.index(), 0}] = parameter;
    }
    for (const Node* node : graph_.nodes()) {
      ABSL_RETURN_IF_ERROR(InContext(node->op(), CheckNode(*node)));
    }
    return CheckEpilogue();
  }

 private:
  absl::Status CheckNode(const Node& node) {
    const int position = aliases_.Position(node);
    for (Value output : node.outputs()) {
      Location expected = plan_.Of(aliases_.Root(output));
      expected.offset += aliases_.Offset(output);
      if (plan_.Of(output) != expected) {
        return Invalid("a view is not where its root is");
      }
      if (aliases_.Root(output) != output || output.size() == 0) continue;
      ABSL_RETURN_IF_ERROR(CheckWritable(expected, output, position));
      ABSL_RETURN_IF_ERROR(
          Evict(expected, output.type().bytes(), position, output));
      occupants_[{expected.base, expected.index, expected.offset}] = output;
    }
    if (!RunsRegions(node)) return absl::OkStatus();

    const auto nested = plan_.nested.find(node.id());
    if (nested == plan_.nested.end() ||
        nested->second.plans.size() != node.regions().size()) {
      return Invalid("a region has no plan");
    }
    for (size_t i = 0; i < node.regions().size(); ++i) {
      const BufferPlan& inner = *nested->second.plans[i];
      ABSL_RETURN_IF_ERROR(VerifyPlan(*node.regions()[i], inner));
      ABSL_RETURN_IF_ERROR(Evict({Base::kArena, 0, nested->second.offset},
                                 inner.arena_bytes, position, {}));
      ABSL_RETURN_IF_ERROR(
          Evict({Base::kStreamingArena, 0, nested->second.streaming_offset},
                inner.streaming_arena_bytes, position, {}));
    }
    return absl::OkStatus();
  }

  absl::Status CheckWritable(const Location& place, Value output,
                             int position) const {
    if (place.base == Base::kParameter) {
      const Value parameter = graph_.parameters()[place.index];
      const bool early = parameter.kind() == ValueKind::kVariable &&
                         position <= aliases_.last_check();
      if (tied_[place.index] && !early) return absl::OkStatus();
      return Invalid("it writes to '", parameter.name(), "'",
                     early ? " while the step can still fail" : "");
    }
    const bool streaming = output.type().space == MemorySpace::kStreaming;
    if (place.base != (streaming ? Base::kStreamingArena : Base::kArena) ||
        place.offset < 0 ||
        place.offset + output.type().bytes() >
            (streaming ? plan_.streaming_arena_bytes : plan_.arena_bytes)) {
      return Invalid("an output is outside its arena");
    }
    return absl::OkStatus();
  }

  // Frees the bytes that `writer`, or a region if that is null, is to write.
  absl::Status Evict(const Location& place, int64_t bytes, int position,
                     Value writer) {
    if (bytes == 0) return absl::OkStatus();
    auto next =
        occupants_.lower_bound({place.base, place.index, place.offset + bytes});
    while (next != occupants_.begin()) {
      const Value occupant = std::prev(next)->second;
      const Location& held = plan_.Of(occupant);
      if (!Overlap(place, bytes, held, occupant.type().bytes())) break;
      if (aliases_.LastUse(occupant) >= position &&
          !(writer && held == place &&
            aliases_.CanOverwrite(writer, occupant))) {
        return Invalid("it overwrites a value that is still needed");
      }
      occupants_.erase(std::prev(next));
    }
    return absl::OkStatus();
  }

  absl::Status CheckEpilogue() const {
    for (size_t i = 0; i < graph_.results().size(); ++i) {
      const Result& result = graph_.results()[i];
      const int64_t bytes = result.value.type().bytes();
      if (bytes == 0) continue;
      std::vector<Location> holders = {plan_.Of(result.value)};
      for (const BufferPlan::Copy& copy : plan_.epilogue) {
        const bool carries =
            copy.bytes >= bytes && std::ranges::count(holders, copy.from) > 0;
        std::erase_if(holders, [&](const Location& holder) {
          return Overlap(holder, bytes, copy.to, copy.bytes);
        });
        if (carries) holders.push_back(copy.to);
      }
      if (std::ranges::count(holders, plan_.results[i]) == 0 ||
          (result.tied_to && plan_.results[i] != plan_.Of(result.tied_to))) {
        return Invalid("result ", i, " does not end up in its place");
      }
    }
    return absl::OkStatus();
  }

  const Graph& graph_;
  const BufferPlan& plan_;
  AliasAnalysis aliases_;
  std::vector<bool> tied_;  // By parameter.
  std::map<std::tuple<Base, int, int64_t>, Value> occupants_;
};

std::string Describe(const Graph& graph, const Location& location) {
  if (location.base == Base::kParameter) {
    return graph.parameters()[location.index].name();
  }
  if (location.base == Base::kConstant) return "constant";
  return absl::StrCat(location.base == Base::kArena ? "arena" : "streaming",
                      "+", location.offset);
}

}  // namespace

bool RunsRegions(const Node& node) {
  return !node.regions().empty() && !node.def().elementwise;
}

absl::Status VerifyPlan(const Graph& graph, const BufferPlan& plan) {
  return PlanVerifier(graph, plan).Run();
}

std::string PrintPlan(const Graph& graph, const BufferPlan& plan) {
  const AliasAnalysis aliases(graph);
  std::string text =
      absl::StrFormat("arena: %s\n%6s %6s %12s  %-22s %-22s %s\n",
                      BytesToString(plan.arena_bytes), "from", "to", "bytes",
                      "op", "type", "place");
  for (const Node* node : graph.nodes()) {
    if (IsView(*node)) continue;
    for (Value output : node->outputs()) {
      absl::StrAppendFormat(
          &text, "%6d %6d %12d  %-22s %-22s %s\n", aliases.Definition(output),
          aliases.LastUse(output), output.type().bytes(), node->op(),
          output.type().ToString(), Describe(graph, plan.Of(output)));
    }
  }
  for (const BufferPlan::Copy& copy : plan.epilogue) {
    absl::StrAppend(&text, "then copy ", copy.bytes, " bytes from ",
                    Describe(graph, copy.from), " to ",
                    Describe(graph, copy.to), "\n");
  }
  return text;
}

}  // namespace benday
