#include "backends/host/residence.h"

#include <algorithm>
#include <limits>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "core/ir/alias_analysis.h"
#include "core/ir/buffer_plan.h"
#include "ops/vocabulary.h"

namespace benday::host {
namespace {

using Kind = Residence::Buffer::Kind;

constexpr int kUndecided = -4;
constexpr int kNever = std::numeric_limits<int>::max();

std::string Describe(int memory) {
  return memory == Residence::kStreaming ? "streaming memory"
                                         : absl::StrCat("device ", memory);
}

std::string NameOf(Value value) {
  const Origin& origin = value.producer()->origin();
  const std::string& name =
      origin.tensor.empty() ? origin.source : origin.tensor;
  const std::string_view role = kRoleNames[static_cast<int>(origin.role)];
  if (name.empty()) return std::string(value.producer()->op());
  return origin.role == Role::kForward ? name
                                       : absl::StrCat(name, " (", role, ")");
}

// Whether the node picks one part of a run's input, by the index of a loop.
bool PicksPart(const Node& node) {
  const Value index = node.input(1);
  return node.is(op::kGather) && node.attrs().GetInt("axis") == 0 &&
         index.is_parameter() && index.index() == 0 && index.rank() == 0;
}

// Whether the value starts a stack of outputs, which a loop fills in.
bool StartsOutput(const Graph& graph, Value value) {
  const Node& node = *value.producer();
  return node.is(op::kZeros) && !node.origin().tensor.empty() &&
         graph.FindResult(node.origin().tensor) && value.has_one_use() &&
         value.uses()[0].user != nullptr &&
         value.uses()[0].user->output(value.uses()[0].index) ==
             graph.FindResult(node.origin().tensor);
}

Kind KindOf(Value parameter) {
  if (parameter.variable() == nullptr) return Kind::kInput;
  return parameter.is(VariableKind::kSlot) ? Kind::kSlot : Kind::kVariable;
}

bool ReachesStreaming(const Node& node) {
  return node.is(op::kLoad) || node.is(op::kStash) || node.is(op::kRestore);
}

class Walker {
 public:
  absl::StatusOr<Residence> Run(const Graph& graph, const BufferPlan& plan) && {
    std::vector<int> arguments;
    for (Value parameter : graph.parameters()) {
      const bool everywhere = parameter.is(VariableKind::kHyperparameter) ||
                              parameter.is(VariableKind::kCounter);
      arguments.push_back(
          Add(KindOf(parameter), parameter.name(), parameter.type(),
              everywhere ? Residence::kEverywhere : kUndecided));
    }
    ABSL_RETURN_IF_ERROR(Walk(graph, plan, arguments, -1));
    const int last = std::max(Now() - 1, 0);
    for (Residence::Buffer& buffer : found_.buffers) {
      if (buffer.memory == kUndecided) {
        buffer.memory = buffer.kind == Kind::kInput ? Residence::kHost : 0;
      }
      const bool always = buffer.always_live();
      buffer.last = always ? last : std::clamp(buffer.last, 0, last);
      buffer.first = always ? 0 : std::min(buffer.first, buffer.last);
    }
    return std::move(found_);
  }

 private:
  // One walk through a graph.
  struct Scope {
    const Graph& graph;
    const BufferPlan& plan;
    std::vector<int> buffers;  // By value id.
  };

  int Now() const { return static_cast<int>(found_.steps.size()); }
  int& MemoryOf(int buffer) { return found_.buffers[buffer].memory; }

  int Add(Kind kind, std::string name, const TensorType& type, int memory) {
    if (type.space == MemorySpace::kStreaming) memory = Residence::kStreaming;
    found_.buffers.push_back({kind, std::move(name), type, memory, kNever, -1});
    return static_cast<int>(found_.buffers.size()) - 1;
  }

  void Touch(int index, int step) {
    Residence::Buffer& buffer = found_.buffers[index];
    buffer.first = std::min(buffer.first, step);
    buffer.last = std::max(buffer.last, step);
  }

  // A constant has no name, so it goes by its first reader.
  int Find(const Scope& scope, Value value, const Residence::Step& reader) {
    const Tensor* constant = value.constant();
    if (constant == nullptr) return scope.buffers[value.id()];
    const auto [known, added] =
        constants_.try_emplace({constant->data(), reader.device});
    if (added) {
      const std::string& source = reader.node->origin().source;
      known->second =
          Add(Kind::kConstant,
              absl::StrCat("constant", source.empty() ? "" : " of ", source),
              value.type(), reader.device);
    }
    return known->second;
  }

  // `device` is that of the node that owns the graph, if it has only one.
  absl::Status Walk(const Graph& graph, const BufferPlan& plan,
                    const std::vector<int>& arguments, int device) {
    Scope scope = {graph, plan, std::vector<int>(graph.value_count(), -1)};
    for (Value parameter : graph.parameters()) {
      scope.buffers[parameter.id()] = arguments[parameter.index()];
    }
    for (const Node* node : graph.nodes()) {
      const int here = device >= 0 ? device : node->origin().placement.device;
      found_.devices = std::max(found_.devices, here + 1);
      ABSL_RETURN_IF_ERROR(
          InContext(node->origin().source, Visit(scope, *node, here)));
    }
    for (const Result& result : graph.results()) {
      if (result.value.constant() != nullptr) continue;
      Touch(scope.buffers[result.value.id()], Now() - 1);
    }
    return absl::OkStatus();
  }

  absl::Status Visit(Scope& scope, const Node& node, int placed) {
    Residence::Step step = {&node, std::max(placed, 0)};
    for (Value input : node.inputs()) {
      step.inputs.push_back(Find(scope, input, step));
      if (RunsRegions(node)) continue;
      ABSL_RETURN_IF_ERROR(CheckRead(node, step.inputs.back(), step.device));
    }
    if (IsView(node)) {
      scope.buffers[node.output().id()] = step.inputs[0];
      return absl::OkStatus();
    }
    for (Value output : node.outputs()) {
      step.outputs.push_back(scope.buffers[output.id()] =
                                 Place(scope, output, step));
    }
    const int position = Now();
    found_.steps.push_back(step);
    if (RunsRegions(node)) {
      ABSL_RETURN_IF_ERROR(WalkRegions(scope, step, position, placed));
    }
    for (const std::vector<int>* buffers : {&step.inputs, &step.outputs}) {
      for (const int buffer : *buffers) {
        Touch(buffer, position);
        Touch(buffer, Now() - 1);
      }
    }
    return absl::OkStatus();
  }

  absl::Status CheckRead(const Node& node, int index, int device) {
    Residence::Buffer& buffer = found_.buffers[index];
    if (buffer.memory == kUndecided) {
      const bool streams = buffer.kind == Kind::kInput && PicksPart(node);
      buffer.memory = streams ? Residence::kHost : device;
    }
    const bool reachable = buffer.memory == Residence::kStreaming
                               ? ReachesStreaming(node) || IsView(node)
                               : buffer.memory < 0 || buffer.memory == device ||
                                     buffer.kind == Kind::kConstant ||
                                     node.is(op::kCopy);
    if (reachable) return absl::OkStatus();
    return Invalid(node.op(), " on device ", device, " reads '", buffer.name,
                   "', which is in the memory of ", Describe(buffer.memory),
                   " and was never copied or loaded");
  }

  int Place(const Scope& scope, Value output, const Residence::Step& step) {
    const Node& node = *step.node;
    const Location& place = scope.plan.Of(output);
    if (place.base == Location::Base::kParameter) {
      const int buffer =
          scope.buffers[scope.graph.parameters()[place.index].id()];
      if (MemoryOf(buffer) == kUndecided && !RunsRegions(node)) {
        MemoryOf(buffer) = step.device;
      }
      return buffer;
    }
    // Counters and random keys are worked out on every device.
    bool everywhere = output.size() == 1 && IsInteger(output.dtype());
    for (int i = 0; i < node.input_count(); ++i) {
      const Value input = node.input(i);
      if (input.constant() != nullptr) continue;
      if (scope.plan.Of(input) == place && input.size() > 0 &&
          input.type().bytes() == output.type().bytes()) {
        return step.inputs[i];
      }
      everywhere &= MemoryOf(step.inputs[i]) == Residence::kEverywhere;
    }
    int memory = everywhere ? Residence::kEverywhere : step.device;
    if (node.is(op::kLoop) || node.is(op::kStage) || node.is(op::kScatter)) {
      const int continued = MemoryOf(step.inputs[output.index()]);
      if (continued != Residence::kEverywhere) memory = continued;
    }
    if (StartsOutput(scope.graph, output)) memory = Residence::kHost;
    return Add(Kind::kTemporary, NameOf(output), output.type(), memory);
  }

  absl::Status WalkRegions(const Scope& scope, const Residence::Step& step,
                           int position, int placed) {
    const Node& node = *step.node;
    std::vector<int> arguments = step.inputs;
    const bool carries = node.is(op::kLoop) || node.is(op::kStage);
    if (carries) {
      std::ranges::copy(step.outputs, arguments.begin());
      arguments.insert(arguments.begin(),
                       Add(Kind::kTemporary, "index", {DType::kI64, {}},
                           Residence::kEverywhere));
    } else if (node.is(op::kBranch)) {
      ABSL_RETURN_IF_ERROR(CheckRead(node, arguments[0], step.device));
      arguments.erase(arguments.begin());
    }
    const BufferPlan::Nested& nested = scope.plan.nested.at(node.id());
    for (size_t i = 0; i < node.regions().size(); ++i) {
      // A stage may prepare a weight on the device that holds it.
      ABSL_RETURN_IF_ERROR(Walk(*node.regions()[i], *nested.plans[i], arguments,
                                node.is(op::kStage) ? -1 : placed));
      found_.steps[position].region_ends.push_back(Now());
    }
    for (size_t i = 0; carries && i < step.outputs.size(); ++i) {
      int& start = MemoryOf(step.inputs[i]);
      if (start == kUndecided) start = MemoryOf(step.outputs[i]);
    }
    return absl::OkStatus();
  }

  Residence found_;
  std::map<std::pair<const void*, int>, int> constants_;
};

}  // namespace

absl::StatusOr<Residence> FindResidence(const Program& program) {
  if (!program.plan) return Invalid("the program has no buffer plan");
  return Walker().Run(*program.graph, *program.plan);
}

}  // namespace benday::host
