#include "core/model/import.h"

#include <algorithm>
#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "core/ir/builder.h"
#include "core/ir/internal/compile_budget.h"
#include "core/model/internal/input_checks.h"
#include "core/model/internal/missing_ops.h"
#include "core/model/internal/stages.h"
#include "core/plugin/optimizer.h"

namespace benday {
namespace {

// What it takes to go through a subgraph once, whichever nodes are needed.
int64_t SizeOf(const ModelGraph& graph) {
  int64_t size = 1 + std::ssize(graph.inputs) + std::ssize(graph.outputs) +
                 std::ssize(graph.initializers) + std::ssize(graph.nodes);
  for (const ModelNode& node : graph.nodes) {
    for (const ModelGraph* inner : node.Subgraphs()) {
      size += SizeOf(*inner);
    }
  }
  return size;
}

class Importer : public ImportContext, public CompileBudget {
 public:
  Importer(const Registry& registry, const Model& model,
           const TensorMap& inputs, const ImportOptions& options,
           const std::set<std::string>& switches)
      : model_(model),
        inputs_(inputs),
        options_(options),
        switches_(switches),
        imported_{std::make_unique<Graph>()},
        root_(registry, *imported_.graph, this) {
    for (const Initializer& stored : model.graph.initializers) {
      initializers_[stored.name] = &stored.tensor;
    }
  }

  absl::StatusOr<Imported> Run() {
    Scope scope;
    scope_ = &scope;
    ImportNodes(root_, model_.graph, options_.outputs);
    std::vector<Result> results;
    for (const std::string& name : options_.outputs) {
      results.push_back({Lookup(name), name});
    }
    scope_ = nullptr;
    ABSL_RETURN_IF_ERROR(root_.status());
    TakeContainersApart(results);
    for (const auto& [unused, result] : assigned_) results.push_back(result);
    imported_.graph->SetResults(std::move(results));
    stages_.ReadCarried(*imported_.graph, !options_.differentiated);
    return std::move(imported_);
  }

  // After a Run() that failed: the ops that it met and the registry lacks, and
  // the nodes around them that chose a subgraph as they were imported.
  const OpNames& missing() const { return missing_; }
  const std::vector<const ModelNode*>& choosers() const { return choosers_; }

  absl::StatusOr<Tensor> Specialize(Value input) override {
    if (input.variable() == nullptr)
      return Specialize(input.name(), input.dtype());
    return options_.variables->at(input.name()).read();
  }

  bool CanMeasure() const override { return options_.run_stage != nullptr; }

  absl::StatusOr<Tensor> Measure(Value value, const Values& kept) override {
    ABSL_RETURN_IF_ERROR(root_.status());
    const absl::StatusOr<Tensor> measured = RunStage(value, kept);
    // A rule may try another way, but the stages could not go on from here.
    if (!measured.ok() && !absl::IsFailedPrecondition(measured.status())) {
      root_.FailWith(measured.status());
    }
    return measured;
  }

  Value Variable(std::string_view name) override {
    if (options_.variables == nullptr) return {};
    const auto found = options_.variables->find(name);
    if (found == options_.variables->end()) return {};
    Graph& graph = *imported_.graph;
    if (Value known = graph.FindParameter(name)) return known;
    return graph.AddVariable(found->first, found->second.type,
                             found->second.info);
  }

  void Assign(Value variable, Value value) override {
    Value source = variable;  // The model may have converted it on the way.
    while (!variables_.contains(source.id()) && source.producer() != nullptr &&
           source.producer()->input_count() == 1) {
      source = source.producer()->input();
    }
    const auto found = variables_.find(source.id());
    if (!options_.assign || source.graph() != imported_.graph.get() ||
        found == variables_.end() || found->second.is(VariableKind::kFrozen)) {
      return;
    }
    const Value parameter = found->second;
    if (value.graph() != source.graph()) {
      root_.FailWith(Unsupported("cannot update '", parameter.name(),
                                 "' from inside a loop or branch"));
      return;
    }
    assigned_[parameter.name()] = {
        .value = Convert(value, {parameter.dtype(), value.shape()}),
        .tied_to = parameter};
    // A module that is called again goes on from the new value.
    variables_[value.id()] = parameter;
    for (Scope* scope = scope_; scope != nullptr; scope = scope->outer) {
      for (auto& [name, known] : scope->values) {
        if (known == variable) known = value;
      }
    }
  }

  int replicas() const override { return options_.replicas; }

  Values Inline(Builder& b, const ModelGraph& graph,
                const Values& arguments) override {
    if (arguments.size() > graph.inputs.size()) {
      b.Fail("its subgraph takes ", graph.inputs.size(), " inputs, not ",
             arguments.size());
    }
    b.FailWith(root_.status());
    b.FailWith(SpendNodes(SizeOf(graph)));
    if (!b.ok()) return {};
    Scope scope = {.outer = scope_,
                   .serial = ++subgraphs_inlined_,
                   .is_chosen = &b == scope_->builder};
    for (const Initializer& stored : graph.initializers) {
      scope.values[stored.name] = b.graph().AddConstant(stored.tensor);
    }
    for (size_t i = 0; i < arguments.size(); ++i) {
      scope.values[graph.inputs[i].name] = arguments[i];
    }
    std::vector<std::string> names;
    for (const ValueInfo& output : graph.outputs) names.push_back(output.name);

    const Origin origin = b.origin();
    scope_ = &scope;
    ImportNodes(b, graph, names);
    Values outputs;
    for (const std::string& name : names) {
      if (b.ok()) outputs.push_back(Lookup(name));
    }
    scope_ = scope.outer;
    b.set_origin(origin);
    return b.ok() ? outputs : Values();
  }

 private:
  struct Scope {
    Scope* outer = nullptr;
    int64_t serial = 0;
    absl::flat_hash_map<std::string, Value> values;

    // Whether it is written out in the outer scope, rather than in a region.
    bool is_chosen = false;

    const Builder* builder = nullptr;
    const ModelNode* node = nullptr;  // That is being imported.
  };

  absl::StatusOr<Tensor> Specialize(const std::string& name, DType dtype) {
    const Tensor& given = inputs_.at(name);
    if (!given.has_data()) {
      return absl::FailedPreconditionError(
          absl::StrCat("only the shape of '", name, "' was given"));
    }
    ABSL_ASSIGN_OR_RETURN(Tensor copy, given.Clone());
    imported_.specialized[name] = copy;
    return copy.Cast(dtype);
  }

  absl::StatusOr<Tensor> RunStage(Value value, const Values& kept) {
    ABSL_ASSIGN_OR_RETURN(const Stages::Stage stage,
                          stages_.Next(value, kept, LiveValues()));
    ABSL_RETURN_IF_ERROR(SpendNodes(std::ssize(stage.nodes)));
    if (!inputs_.contains(stage.measured)) {
      ABSL_ASSIGN_OR_RETURN(auto graph,
                            stages_.GraphOf(root_.registry(), stage));
      ABSL_RETURN_IF_ERROR(
          options_.run_stage({std::move(graph), imported_.specialized}));
    }
    for (const Result& result : stage.results) {
      const auto given = inputs_.find(result.name);
      if (given == inputs_.end() ||
          given->second.type() != result.value.type()) {
        return Invalid("the name '", result.name, "' is not for an input");
      }
    }
    return Specialize(stage.measured, value.dtype());
  }

  // The tensors of the main graph that a node or the caller has yet to read.
  Values LiveValues() {
    const std::vector<ModelNode>& nodes = model_.graph.nodes;
    if (last_reads_.empty()) {
      const std::vector<bool> needed =
          model_.graph.NodesNeededFor(options_.outputs);
      for (size_t i = 0; i < nodes.size(); ++i) {
        if (!needed[i]) continue;
        for (const std::string& name : nodes[i].Reads()) last_reads_[name] = i;
      }
      for (const std::string& name : options_.outputs) {
        last_reads_[name] = nodes.size();
      }
    }
    const Scope* main = scope_;
    while (main->outer != nullptr) main = main->outer;
    const size_t now = main->node - nodes.data();
    Values live;
    for (const auto& [name, value] : main->values) {
      const auto last = last_reads_.find(name);
      if (value && last != last_reads_.end() && last->second >= now) {
        live.push_back(value);
      }
    }
    return live;
  }

  // The parts go last, so that each output keeps its place.
  void TakeContainersApart(std::vector<Result>& results) {
    for (size_t i = 0; i < options_.outputs.size(); ++i) {
      const auto [value, name, tied_to, gradient_of] = results[i];
      const std::string kind = ContainerKindOf(value);
      if (kind.empty()) continue;
      results[i] = {root_.Constant(Tensor::Scalar(DType::kBool, 1)),
                    ContainerName(name, kind)};
      for (int64_t part = 0; const Value each : value.producer()->inputs()) {
        results.push_back({each, PartName(name, part++)});
      }
    }
  }

  // For an input that is a sequence, or an optional that is not given.
  Value AddContainer(const ValueInfo& input) {
    const bool given =
        inputs_.contains(ContainerName(input.name, kSequenceKind));
    Values parts;
    for (auto part = inputs_.find(PartName(input.name, 0));
         part != inputs_.end();
         part = inputs_.find(PartName(input.name, std::ssize(parts)))) {
      const Tensor& tensor = part->second;
      parts.push_back(imported_.graph->AddParameter(
          part->first,
          {input.contained_dtype.value_or(tensor.dtype()), tensor.shape()}));
    }
    return root_.Emit(kContainerOp, parts,
                      {{"kind", given ? kSequenceKind : kNothingKind}});
  }

  void NoteMissing(const ModelNode& node) {
    missing_.insert(OpName(node));
    choosers_.clear();
    for (Scope* scope = scope_; scope != nullptr; scope = scope->outer) {
      if (scope->is_chosen) choosers_.push_back(scope->outer->node);
    }
  }

  void ImportNodes(Builder& b, const ModelGraph& graph,
                   const std::vector<std::string>& outputs) {
    const std::vector<bool> needed = graph.NodesNeededFor(outputs);
    const Origin outer = b.origin();
    scope_->builder = &b;
    for (int64_t i = 0; i < std::ssize(needed) && b.ok() && root_.ok(); ++i) {
      if (needed[i]) {
        ImportNode(b, graph.nodes[i], scope_->serial << 32 | i, outer);
      }
    }
    if (!missing_.empty()) {  // Those that it would have met next.
      missing_.merge(CertainOps(b.registry(), graph, outputs));
    }
  }

  // A node of a subgraph inherits the notes of `origin`.
  void ImportNode(Builder& b, const ModelNode& node, int64_t index,
                  Origin origin) {
    Attributes attrs;
    for (const auto& [name, value] : node.attrs) {
      (name.starts_with("__") ? origin.notes : attrs).Set(name, value);
    }
    const bool annotated = !origin.notes.empty();
    const OpDef* def = b.registry().FindOp(node.OpKey());
    origin.source = node.Describe();
    origin.tensor = node.outputs.empty() ? "" : node.outputs[0];
    origin.op = def;
    b.set_origin(std::move(origin));

    // Tools that add ops of their own domain may not name its only version.
    const auto opset = model_.opsets.find(node.domain);
    const bool is_named = opset != model_.opsets.end();
    scope_->node = &node;
    if (!IsSupported(b.registry(), node)) {
      NoteMissing(node);
      b.FailWith(Refuse(b.registry(), {OpName(node)}));
    } else if (!is_named && node.domain.empty()) {
      b.Fail("the model names no opset for its domain");
    } else if (def->is_macro()) {
      // An op may have an attribute of that name itself.
      if (!attrs.Has(kOpsetAttribute)) {
        attrs.Set(kOpsetAttribute,
                  node.attrs.GetInt("__opset", is_named ? opset->second : 1));
      }
      attrs.Set(kOutputCountAttribute, std::ssize(node.outputs))
          .Set(kNodeIndexAttribute, index);
    }
    Values inputs;
    for (const std::string& name : node.inputs) {
      inputs.push_back(name.empty() ? Value() : Lookup(name));
    }
    const Values outputs = b.EmitAll(node.OpKey(), inputs, std::move(attrs));
    for (size_t i = 0; i < node.outputs.size() && b.ok(); ++i) {
      if (node.outputs[i].empty()) continue;
      Value output = outputs.Get(i);
      // An identity leaves no node that could carry its annotations.
      if (output && output == inputs.Get(0) && annotated) {
        output = b.Emit(kMarkOp, output);
      }
      scope_->values[node.outputs[i]] = Watch(b, output, node.outputs[i]);
    }
  }

  Value Watch(Builder& b, Value value, const std::string& name) {
    if (!value || &b != &root_ ||
        std::ranges::count(options_.watched, name) == 0) {
      return value;
    }
    return b.Emit(kMarkOp, value, {{"watched", name}});
  }

  Value Lookup(const std::string& name) {
    Scope* scope = scope_;
    for (;; scope = scope->outer) {
      if (auto found = scope->values.find(name); found != scope->values.end()) {
        if (found->second) return found->second;
        return root_.FailWith(Unsupported("the op that defines '", name,
                                          "' does not give that output"));
      }
      if (scope->outer == nullptr) break;
    }
    return scope->values[name] = Watch(root_, AddSource(name), name);
  }

  // Inputs and initializers enter the graph when they are first read.
  Value AddSource(const std::string& name) {
    if (const auto given = inputs_.find(name); given != inputs_.end()) {
      const Tensor& tensor = given->second;
      const ValueInfo* input = model_.graph.FindInput(name);
      if (input == nullptr) {
        return root_.Fail("the name '", name, "' is not for an input");
      }
      const DType dtype = input->dtype.value_or(
          input->contained_dtype.value_or(tensor.dtype()));
      if (switches_.contains(name) && tensor.has_data()) {
        const absl::StatusOr<Tensor> known = Specialize(name, dtype);
        if (!known.ok()) return root_.FailWith(known.status());
        return imported_.graph->AddConstant(*known);
      }
      return imported_.graph->AddParameter(name, {dtype, tensor.shape()});
    }
    const auto stored = initializers_.find(name);
    if (stored == initializers_.end()) {
      if (const ValueInfo* input = model_.graph.FindInput(name)) {
        return AddContainer(*input);
      }
      root_.set_origin({});
      return root_.Fail("the model has no tensor named '", name, "'");
    }
    const Value variable = Variable(name);
    if (!variable) return imported_.graph->AddConstant(*stored->second);
    const Value converted = Convert(variable, stored->second->type());
    variables_[converted.id()] = variable;
    return converted;
  }

  Value Convert(Value value, const TensorType& type) {
    if (value.dtype() == type.dtype) return value;
    return root_.Emit(
        kConvertOp, {value},
        {{"to", std::string(DTypeName(type.dtype))}, {"shape", type.shape}});
  }

  const Model& model_;
  const TensorMap& inputs_;
  const ImportOptions& options_;
  const std::set<std::string>& switches_;  // Inputs that become constants.
  Imported imported_;
  Builder root_;
  Scope* scope_ = nullptr;
  int64_t subgraphs_inlined_ = 0;
  absl::flat_hash_map<std::string, const Tensor*> initializers_;
  absl::flat_hash_map<int, Value> variables_;  // By the id that nodes see.
  std::map<std::string, Result> assigned_;
  Stages stages_;
  absl::flat_hash_map<std::string, size_t> last_reads_;  // By nodes' positions.
  OpNames missing_;
  std::vector<const ModelNode*> choosers_;
};

bool HasOpenAxis(const ValueInfo& input) {
  return !input.shape || !std::ranges::all_of(*input.shape, &Dim::is_fixed);
}

// Imports the doubtful nodes for some shapes. An op that this meets will be met
// with any, unless a choice on the way to it may have gone by those shapes.
OpNames TryDoubtful(const Registry& registry, const Model& model,
                    const MissingOps& missing) {
  const ModelGraph& graph = model.graph;
  TensorMap inputs;
  for (const std::string& name : graph.InputsNeededFor(missing.doubtful)) {
    const ValueInfo& input = *graph.FindInput(name);
    if (!input.dtype || !input.shape) return {};
    TensorType type = {*input.dtype};
    for (const Dim& dim : *input.shape) {
      type.shape.push_back(dim.is_fixed() ? dim.size : 1);
    }
    if (!type.Validate().ok()) return {};
    inputs[name] = Tensor::Placeholder(type);
  }
  const Variables variables = Counters();
  const ImportOptions options = {.outputs = missing.doubtful,
                                 .variables = &variables};
  Importer importer(registry, model, inputs, options, missing.switches);
  if (!absl::IsUnimplemented(importer.Run().status())) return {};
  for (const ModelNode* chooser : importer.choosers()) {
    const bool is_outermost = std::ranges::any_of(
        graph.nodes, [&](const ModelNode& node) { return &node == chooser; });
    for (const std::string& name : graph.InputsNeededFor(
             is_outermost ? chooser->inputs : missing.doubtful)) {
      if (HasOpenAxis(*graph.FindInput(name))) return {};
    }
  }
  return importer.missing();
}

OpNames OpsAtFault(const Registry& registry, const Model& model,
                   const std::vector<std::string>& outputs) {
  const MissingOps missing(registry, model.graph, outputs);
  const bool is_open = missing.certain.empty() && !missing.doubtful.empty() &&
                       missing.switches.empty();
  return is_open ? TryDoubtful(registry, model, missing) : missing.certain;
}

}  // namespace

absl::StatusOr<Imported> Import(const Registry& registry, const Model& model,
                                const TensorMap& inputs,
                                const ImportOptions& options) {
  const MissingOps missing(registry, model.graph, options.outputs);
  ABSL_RETURN_IF_ERROR(Refuse(registry, missing.certain));
  ABSL_RETURN_IF_ERROR(CheckInputs(model.graph, inputs, options));
  Importer importer(registry, model, inputs, options, missing.switches);
  absl::StatusOr<Imported> imported = importer.Run();
  if (imported.ok()) return imported;
  if (absl::IsUnimplemented(imported.status())) {
    ABSL_RETURN_IF_ERROR(Refuse(registry, importer.missing()));
  }
  return InContext(AxisConflict(model.graph, inputs), imported.status());
}

std::vector<std::string> UnsupportedOps(const Registry& registry,
                                        const Model& model) {
  std::vector<std::string> outputs;
  for (const ValueInfo& each : model.graph.outputs)
    outputs.push_back(each.name);
  const OpNames ops = OpsAtFault(registry, model, outputs);
  return {ops.begin(), ops.end()};
}

absl::Status CheckOpsSupported(const Registry& registry, const Model& model,
                               const std::vector<std::string>& outputs) {
  return Refuse(registry, OpsAtFault(registry, model, outputs));
}

}  // namespace benday
