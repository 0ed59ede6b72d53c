#include "backends/ipu_sim/model/step_cost.h"

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <iterator>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "backends/ipu_sim/model/planner.h"
#include "backends/ipu_sim/model/product.h"
#include "backends/ipu_sim/model/vector_cost.h"
#include "core/base/rounding.h"
#include "core/ir/alias_analysis.h"
#include "core/ir/builder.h"
#include "core/ir/rewrite.h"
#include "ops/vocabulary.h"

namespace benday::ipu_sim {
namespace {

using host::Residence;
using Kind = StepCost::Kind;

// For whose benefit a buffer is mapped to the tiles.
struct Layout {
  enum class State : uint8_t { kFree, kEven, kOperand };

  State state = State::kFree;  // Until it is computed, or a product reads it.
  std::string_view op;
  int operand = 0;
  bool transposed = false;

  bool operator==(const Layout&) const = default;
};

class Coster {
 public:
  Coster(const Registry& registry, const Residence& residence,
         const Device& device, const EstimateOptions& options)
      : registry_(registry),
        residence_(residence),
        device_(device),
        options_(options),
        tiles_(device.tiles - options.io_tiles),
        layouts_(residence.buffers.size()) {}

  absl::StatusOr<StepCost> Cost(const Residence::Step& step) {
    const Node& node = *step.node;
    ipu_ = step.device;
    if (!node.regions().empty()) return StepCost{};
    if (Touches(step, Residence::kHost)) return HostTransfer(step);
    if (Touches(step, Residence::kStreaming)) return StreamingTransfer(node);
    if (node.is(op::kCopy)) return Copy(step);
    if (node.is(op::kAllReduce) || node.is(op::kReduceScatter) ||
        node.is(op::kAllGather)) {
      return Collective(node);
    }
    const bool is_product = IsProduct(node);
    const bool left = is_product && ClaimLayout(step, 0);
    const bool right = is_product && ClaimLayout(step, 1);
    for (const int output : step.outputs) {
      if (std::ranges::count(step.inputs, output) > 0) continue;
      layouts_[output] = {IsMovement(node) ? Layout::State::kFree
                                           : Layout::State::kEven};
    }
    if (is_product) return CostProduct(node, left, right);
    if (IsAbsorbed(node)) return StepCost{.rounds = 0};
    if (node.def().decompose) return CostComposite(node);
    return StepCost{.cycles = PrimitiveCycles(node, tiles_)};
  }

 private:
  struct Composite {
    const Node* node;
    StepCost cost;
  };

  int MemoryOf(int buffer) const { return residence_.buffers[buffer].memory; }

  bool Touches(const Residence::Step& step, int memory) const {
    const auto is_there = [&](int buffer) {
      return MemoryOf(buffer) == memory;
    };
    return std::ranges::any_of(step.inputs, is_there) ||
           std::ranges::any_of(step.outputs, is_there);
  }

  // The host clears its own memory, and is sent only the part that changes.
  StepCost HostTransfer(const Residence::Step& step) const {
    const Node& node = *step.node;
    if (node.is(op::kZeros)) return {.rounds = 0};
    const bool sends = MemoryOf(step.outputs[0]) == Residence::kHost;
    const Value part = sends ? node.inputs().back() : node.output();
    return {Kind::kHost, HostCycles(device_, ChipBytes(part.type()))};
  }

  StepCost StreamingTransfer(const Node& node) const {
    const Value moved = node.is(op::kStash) ? node.input(2) : node.output();
    const double seconds =
        device_.host_seconds +
        (ChipBytes(moved.type()) / device_.streaming_bytes_per_second);
    return {Kind::kStreaming, seconds * device_.clock_hertz};
  }

  // The tiles of a small device can be slower than its links.
  double LinkCycles(double bytes, int64_t hops) const {
    const double latency =
        device_.link_seconds + ((hops - 1) * device_.hop_seconds);
    return (latency * device_.clock_hertz) +
           std::max(bytes / device_.link_bytes_per_second * device_.clock_hertz,
                    bytes / tiles_ / kExchangeBytesPerCycle);
  }

  StepCost Copy(const Residence::Step& step) const {
    const int64_t bytes = ChipBytes(step.node->output().type());
    const int from = MemoryOf(step.inputs[0]);
    if (from < 0 || from == step.device) {
      return {.cycles = PassCycles(2 * SpreadOver(tiles_, bytes).bytes_each)};
    }
    return {Kind::kLink, LinkCycles(bytes, std::abs(from - step.device))};
  }

  // Pieces go round a ring: once to be summed, and once to be gathered.
  StepCost Collective(const Node& node) const {
    const Attributes& attrs = node.attrs();
    const int64_t members =
        attrs.GetInt("group_size", attrs.GetInt("replicas"));
    const bool gathers = !node.is(op::kReduceScatter);
    const bool sums = !node.is(op::kAllGather);
    const Value whole = sums ? node.input() : node.output();
    const int64_t piece = CeilDiv(ChipBytes(whole.type()), members);
    const Spread buffer = SpreadOver(tiles_, piece);
    const double send =
        LinkCycles(piece, attrs.GetInt("group_stride", 1) * residence_.devices);
    const double turn = (gathers ? send : 0) +
                        (sums ? send + PassCycles(3 * buffer.bytes_each) : 0);
    return {Kind::kCollective, (members - 1) * turn, buffer,
            (gathers ? 1 : 0) + (sums ? 2 : 0)};
  }

  // Whether the operand is mapped as this product wants it. One that is still
  // free is from now on.
  bool ClaimLayout(const Residence::Step& step, int operand) {
    const Node& node = *step.node;
    const Layout wanted = {
        Layout::State::kOperand, node.op(), operand,
        node.attrs().GetBool(operand == 0 ? "transpose_a" : "transpose_b")};
    Layout& layout = layouts_[step.inputs[operand]];
    if (layout.state == Layout::State::kFree) layout = wanted;
    return layout == wanted;
  }

  absl::StatusOr<StepCost> CostProduct(const Node& node, bool left_in_place,
                                       bool right_in_place) {
    ABSL_ASSIGN_OR_RETURN(Product product, ProductOf(node, device_, options_));
    ABSL_ASSIGN_OR_RETURN(const double proportion,
                          MemoryProportionOf(node, options_));
    product.left_in_place = left_in_place;
    product.right_in_place = right_in_place;
    const auto budget = static_cast<int64_t>(proportion * device_.tile_bytes);
    const auto [known, added] = plans_.try_emplace({product, budget});
    if (added) known->second = PlanProduct(product, tiles_, budget);
    const Plan& plan = known->second;
    StepCost cost = {Kind::kCompute, plan.cycles, plan.scratch, plan.rounds,
                     plan.scratch.bytes_each > budget};
    int64_t copies = 0;
    for (const int operand : {0, 1}) {
      if (operand == 0 ? left_in_place : right_in_place) continue;
      const int64_t bytes = ChipBytes(node.input(operand).type());
      cost.cycles += RearrangeCycles(SpreadOver(tiles_, bytes).bytes_each);
      cost.rounds += 2;
      copies += SpreadOver(tiles_, bytes).bytes_each;
    }
    if (planned_.emplace(ipu_, &plan).second) cost.messages = plan.messages;
    if (plan.serial_splits == 1) return cost;
    // Rearranged operands stay for as long as there are slices to send.
    cost.scratch.bytes_each += copies + plan.slice_bytes;
    // PopLibs slices no finer than it must, and its blocks are uneven. So any
    // of the budget that this plan leaves over cannot be counted on.
    cost.fullest_extra_bytes =
        std::max<int64_t>(budget - plan.scratch.bytes_each, 0);
    return cost;
  }

  absl::StatusOr<StepCost> CostComposite(const Node& node) {
    std::vector<Composite>& alike =
        composites_[absl::StrCat(node.op(), " ", TypesOf(node))];
    for (const auto& [other, cost] : alike) {
      if (other->attrs() == node.attrs() &&
          other->origin().notes == node.origin().notes) {
        return cost;
      }
    }
    ABSL_ASSIGN_OR_RETURN(const StepCost cost, CostDecomposition(node));
    alike.push_back({&node, cost});
    alike.back().cost.messages = 0;
    return cost;
  }

  absl::StatusOr<StepCost> CostDecomposition(const Node& node) {
    Graph graph;
    Builder b(registry_, graph);
    b.set_origin({.notes = node.origin().notes});
    Values inputs;
    for (Value input : node.inputs()) {
      inputs.push_back(
          input.constant() != nullptr
              ? b.Constant(*input.constant())
              : graph.AddParameter(absl::StrCat(inputs.size()), input.type()));
    }
    for (Value output : b.Clone(node, inputs)) graph.AddResult({output});
    ABSL_RETURN_IF_ERROR(b.status());
    ABSL_RETURN_IF_ERROR(
        Decompose(registry_, graph, [](const Node&) { return true; }).status());

    StepCost cost;
    std::vector<const Node*> fused;
    for (const Node* part : graph.nodes()) {
      if (IsView(*part)) continue;
      if (IsFusible(*part)) {
        fused.push_back(part);
      } else if (IsProduct(*part)) {
        ABSL_ASSIGN_OR_RETURN(const StepCost product,
                              CostProduct(*part, false, false));
        cost.cycles += product.cycles;
        cost.rounds += product.rounds;
        cost.over_budget |= product.over_budget;
        cost.messages += product.messages;
        if (product.scratch.bytes_each <= cost.scratch.bytes_each) continue;
        cost.scratch = product.scratch;
        cost.fullest_extra_bytes = product.fullest_extra_bytes;
      } else {
        cost.cycles += PrimitiveCycles(*part, tiles_);
        ++cost.rounds;
      }
    }
    if (!fused.empty()) cost.cycles += FusedCycles(node, fused, tiles_);
    return cost;
  }

  const Registry& registry_;
  const Residence& residence_;
  const Device& device_;
  const EstimateOptions& options_;
  int64_t tiles_;
  std::vector<Layout> layouts_;
  std::map<std::pair<Product, int64_t>, Plan> plans_;  // With their budgets.
  int ipu_ = 0;                                        // Of the step at hand.
  std::set<std::pair<int, const Plan*>> planned_;      // By IPU.
  std::map<std::string, std::vector<Composite>> composites_;
};

}  // namespace

absl::StatusOr<std::vector<StepCost>> CostSteps(
    const Registry& registry, const Residence& residence, const Device& device,
    const EstimateOptions& options) {
  Coster coster(registry, residence, device, options);
  std::vector<StepCost> costs;
  Role role = Role::kForward;
  int call_end = 0;
  for (const Residence::Step& step : residence.steps) {
    if (std::ssize(costs) >= call_end) {
      role = step.node->origin().role;
      if (step.node->is(op::kCall)) call_end = step.region_ends.back();
    }
    const absl::StatusOr<StepCost> cost = coster.Cost(step);
    if (!cost.ok()) return InContext(step.node->origin().source, cost.status());
    costs.push_back(*cost);
    costs.back().role = kRoleNames[static_cast<int>(role)];
  }
  return costs;
}

double HostCycles(const Device& device, int64_t bytes) {
  return (device.host_seconds + (bytes / device.host_bytes_per_second)) *
         device.clock_hertz;
}

std::string TypesOf(const Node& node) {
  if (!node.regions().empty()) return "";
  std::string text;
  for (Value x : node.inputs())
    absl::StrAppend(&text, x.type().ToString(), " ");
  absl::StrAppend(&text, "->");
  for (Value y : node.outputs())
    absl::StrAppend(&text, " ", y.type().ToString());
  return text;
}

}  // namespace benday::ipu_sim
