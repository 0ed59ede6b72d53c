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
#include "absl/strings/str_join.h"
#include "core/ir/builder.h"
#include "core/ir/internal/compile_budget.h"
#include "core/model/internal/missing_ops.h"
#include "core/plugin/optimizer.h"

namespace benday {
namespace {

std::string QuotedList(const std::vector<std::string>& names) {
  return names.empty() ? "none"
                       : absl::StrCat("'", absl::StrJoin(names, "', '"), "'");
}

absl::Status CheckInput(const ValueInfo& declared, const Tensor& given) {
  ABSL_RETURN_IF_ERROR(InContext(absl::StrCat("input '", declared.name, "'"),
                                 given.type().Validate()));
  if (declared.dtype && IsFloat(*declared.dtype) != IsFloat(given.dtype())) {
    return Invalid("input '", declared.name, "' has the type ",
                   LongDTypeName(given.dtype()), ", but the model expects ",
                   declared.TypeToString());
  }
  const auto fits = [](const Dim& dim, int64_t size) {
    return !dim.is_fixed() || dim.size == size;
  };
  if (declared.shape &&
      !std::ranges::equal(*declared.shape, given.shape(), fits)) {
    return Invalid("input '", declared.name, "' has the shape ",
                   ShapeToString(given.shape()), ", but the model expects ",
                   declared.TypeToString());
  }
  return absl::OkStatus();
}

absl::Status CheckInputs(const ModelGraph& graph, const TensorMap& inputs,
                         const ImportOptions& options) {
  const std::vector<std::string> needed =
      graph.InputsNeededFor(options.outputs);
  for (const auto& [name, tensor] : inputs) {
    const ValueInfo* declared = graph.FindInput(name);
    if (declared == nullptr) {
      return Invalid("the model has no input '", name, "'; it needs ",
                     QuotedList(needed));
    }
    if (options.variables != nullptr && options.variables->contains(name) &&
        options.variables->at(name).info.kind != VariableKind::kFrozen) {
      return Invalid("'", name, "' is being trained, so it cannot be an input");
    }
    ABSL_RETURN_IF_ERROR(CheckInput(*declared, tensor));
  }
  for (const std::string& name : needed) {
    if (!inputs.contains(name)) {
      return Invalid("input '", name, "' is missing; the model needs ",
                     QuotedList(needed));
    }
  }
  return absl::OkStatus();
}

// Names two inputs that give one axis different sizes, if there are any. That
// is no error in itself, since exporters reuse names carelessly, but it is the
// likely cause of one.
std::string AxisConflict(const ModelGraph& graph, const TensorMap& inputs) {
  std::map<std::string, std::pair<std::string, int64_t>> first_seen;
  for (const ValueInfo& input : graph.inputs) {
    const auto given = inputs.find(input.name);
    if (given == inputs.end() || !input.shape) continue;
    for (size_t axis = 0; axis < input.shape->size(); ++axis) {
      const std::string& symbol = (*input.shape)[axis].symbol;
      const int64_t size = given->second.shape()[axis];
      const auto& [other, other_size] =
          first_seen.try_emplace(symbol, input.name, size).first->second;
      if (!symbol.empty() && other_size != size) {
        return absl::StrCat("the axis '", symbol, "' has size ", other_size,
                            " in input '", other, "' but ", size, " in '",
                            input.name, "'");
      }
    }
  }
  return "";
}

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
    for (const auto& [unused, result] : assigned_) results.push_back(result);
    imported_.graph->SetResults(std::move(results));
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

    const auto opset = model_.opsets.find(node.domain);
    scope_->node = &node;
    if (def == nullptr) {
      NoteMissing(node);
      b.FailWith(Refuse({OpName(node)}));
    } else if (opset == model_.opsets.end()) {
      b.Fail("the model names no opset for its domain");
    } else if (def->is_macro()) {
      attrs.Set(kOpsetAttribute, opset->second)
          .Set(kOutputCountAttribute, std::ssize(node.outputs))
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
      const DType dtype =
          model_.graph.FindInput(name)->dtype.value_or(tensor.dtype());
      if (switches_.contains(name) && tensor.has_data()) {
        const absl::StatusOr<Tensor> known = Specialize(name, dtype);
        if (!known.ok()) return root_.FailWith(known.status());
        return imported_.graph->AddConstant(*known);
      }
      return imported_.graph->AddParameter(name, {dtype, tensor.shape()});
    }
    const auto stored = initializers_.find(name);
    if (stored == initializers_.end()) {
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
  OpNames missing_;
  std::vector<const ModelNode*> choosers_;
};

bool HasOpenAxis(const ValueInfo& input) {
  return !input.shape || !std::ranges::all_of(*input.shape, &Dim::is_fixed);
}

// Imports the doubtful nodes for some shapes. An op that this meets will be met
// with any, unless a choice on the way to it may have gone by those shapes.
absl::Status TryDoubtful(const Registry& registry, const Model& model,
                         const MissingOps& missing) {
  const ModelGraph& graph = model.graph;
  TensorMap inputs;
  for (const std::string& name : graph.InputsNeededFor(missing.doubtful)) {
    const ValueInfo& input = *graph.FindInput(name);
    if (!input.dtype || !input.shape) return absl::OkStatus();
    TensorType type = {*input.dtype};
    for (const Dim& dim : *input.shape) {
      type.shape.push_back(dim.is_fixed() ? dim.size : 1);
    }
    if (!type.Validate().ok()) return absl::OkStatus();
    inputs[name] = Tensor::Placeholder(type);
  }
  const Variables variables = Counters();
  const ImportOptions options = {.outputs = missing.doubtful,
                                 .variables = &variables};
  Importer importer(registry, model, inputs, options, missing.switches);
  if (!absl::IsUnimplemented(importer.Run().status())) return absl::OkStatus();
  for (const ModelNode* chooser : importer.choosers()) {
    const bool is_outermost = std::ranges::any_of(
        graph.nodes, [&](const ModelNode& node) { return &node == chooser; });
    for (const std::string& name : graph.InputsNeededFor(
             is_outermost ? chooser->inputs : missing.doubtful)) {
      if (HasOpenAxis(*graph.FindInput(name))) return absl::OkStatus();
    }
  }
  return Refuse(importer.missing());
}

}  // namespace

absl::StatusOr<Imported> Import(const Registry& registry, const Model& model,
                                const TensorMap& inputs,
                                const ImportOptions& options) {
  const MissingOps missing(registry, model.graph, options.outputs);
  ABSL_RETURN_IF_ERROR(Refuse(missing.certain));
  ABSL_RETURN_IF_ERROR(CheckInputs(model.graph, inputs, options));
  Importer importer(registry, model, inputs, options, missing.switches);
  absl::StatusOr<Imported> imported = importer.Run();
  if (imported.ok()) return imported;
  if (absl::IsUnimplemented(imported.status())) {
    ABSL_RETURN_IF_ERROR(Refuse(importer.missing()));
  }
  return InContext(AxisConflict(model.graph, inputs), imported.status());
}

std::vector<std::string> UnsupportedOps(const Registry& registry,
                                        const Model& model) {
  OpNames ops;
  for (const ModelNode& node : model.graph.nodes) {
    ops.merge(MissingOpsOf(registry, node));
  }
  return {ops.begin(), ops.end()};
}

absl::Status CheckOpsSupported(const Registry& registry, const Model& model,
                               const std::vector<std::string>& outputs) {
  const MissingOps missing(registry, model.graph, outputs);
  ABSL_RETURN_IF_ERROR(Refuse(missing.certain));
  if (missing.doubtful.empty() || !missing.switches.empty()) {
    return absl::OkStatus();
  }
  return TryDoubtful(registry, model, missing);
}

}  // namespace benday
