#include "core/ir/graph.h"

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/ir/op.h"

namespace benday {

const Value::Data& Value::Null() {
  static const auto* const kNull = new Data();
  return *kNull;
}

int64_t Value::dim(int64_t axis) const {
  if (axis < 0) axis += rank();
  return axis >= 0 && axis < rank() ? shape()[axis] : 1;
}

const Tensor* Value::constant() const {
  return kind() == ValueKind::kConstant ? &data().constant : nullptr;
}

std::optional<double> Value::scalar() const {
  const Tensor* tensor = constant();
  if (tensor == nullptr || !tensor->has_data() || size() != 1) {
    return std::nullopt;
  }
  return tensor->DoubleAt(0);
}

Node::Node(const OpDef& def, Values inputs, Attributes attrs,
           std::vector<Region> regions, Origin origin)
    : def_(&def),
      inputs_(std::move(inputs)),
      attrs_(std::move(attrs)),
      regions_(std::move(regions)),
      origin_(std::move(origin)) {}

std::string_view Node::op() const { return def_->key; }

const Node* Node::ProducerOf(int input, std::string_view op) const {
  const Node* producer = this->input(input).producer();
  const bool matches = producer != nullptr && producer->is(op) &&
                       producer->origin_.placement == origin_.placement;
  return matches ? producer : nullptr;
}

Value Graph::FindParameter(std::string_view name) const {
  auto found = parameters_by_name_.find(name);
  return found != parameters_by_name_.end() ? found->second : Value();
}

Value Graph::FindResult(std::string_view name) const {
  const auto found = std::ranges::find(results_, name, &Result::name);
  return found != results_.end() ? found->value : Value();
}

std::vector<Node*> Graph::nodes() const {
  std::vector<Node*> result;
  for (Node* node = first_; node != nullptr; node = node->next_) {
    result.push_back(node);
  }
  return result;
}

int64_t Graph::HeldBytes(std::set<const void*>& counted) const {
  // As measured, with their names, shapes, lists and attributes.
  constexpr int64_t kNodeBytes = 600;
  constexpr int64_t kValueBytes = 350;
  int64_t bytes = kNodeBytes * node_count() + kValueBytes * value_count();
  for (const auto& [key, value] : constants_) {
    const Tensor& tensor = *value.constant();
    if (tensor.has_data() && counted.insert(tensor.data()).second) {
      bytes += tensor.bytes();
    }
  }
  for (const Node& node : storage_->nodes) {
    for (const Region& region : node.regions()) {
      if (counted.insert(region.get()).second) {
        bytes += region->HeldBytes(counted);
      }
    }
  }
  return bytes;
}

Value Graph::NewValue(ValueKind kind, TensorType type) {
  const int id = value_count();
  return Value(&storage_->values.emplace_back(Value::Data{
      .kind = kind, .type = std::move(type), .graph = this, .id = id}));
}

Value Graph::AddParameter(std::string name, TensorType type) {
  Value value = NewValue(ValueKind::kInput, std::move(type));
  value.data_->index = static_cast<int>(parameters_.size());
  value.data_->name = name;
  parameters_.push_back(value);
  parameters_by_name_.emplace(std::move(name), value);
  return value;
}

Value Graph::AddVariable(std::string name, TensorType type, VariableInfo info) {
  const Value value = AddParameter(std::move(name), std::move(type));
  SetVariable(value, std::move(info));
  return value;
}

Value Graph::AddParameterLike(Value parameter, TensorType type) {
  const Value value = AddParameter(parameter.name(), std::move(type));
  if (const VariableInfo* info = parameter.variable())
    SetVariable(value, *info);
  return value;
}

void Graph::SetVariable(Value variable, VariableInfo info) {
  variable.data_->kind = ValueKind::kVariable;
  variable.data_->variable = &variables_.emplace_back(std::move(info));
}

Value Graph::ReplaceParameter(Value parameter, TensorType type) {
  Value value = NewValue(parameter.kind(), std::move(type));
  value.data_->index = parameter.index();
  value.data_->name = parameter.name();
  value.data_->variable = parameter.variable();
  parameters_[value.index()] = parameters_by_name_[value.name()] = value;
  for (Result& result : results_) {
    if (result.tied_to == parameter) result.tied_to = value;
  }
  return value;
}

Value Graph::AddConstant(const Tensor& tensor) {
  constexpr int64_t kCompareUpToBytes = 256;
  std::string key = tensor.type().ToString();
  if (!tensor.has_data()) {
    absl::StrAppend(&key, "#", placeholder_count_++);
  } else if (tensor.bytes() <= kCompareUpToBytes) {
    key.append(static_cast<const char*>(tensor.data()), tensor.bytes());
  } else {
    absl::StrAppend(&key, absl::Hex(tensor.data()));
  }
  Value& value = constants_[key];
  if (!value) {
    value = NewValue(ValueKind::kConstant, tensor.type());
    value.data_->constant = tensor;
  }
  return value;
}

Node* Graph::AddNode(Node node, absl::Span<const TensorType> output_types,
                     Node* before) {
  node.id_ = node_count();
  had_regions_ |= !node.regions_.empty();
  Node* added = &storage_->nodes.emplace_back(std::move(node));
  for (int i = 0; i < added->input_count(); ++i) {
    added->inputs_[i].data_->uses.push_back({added, i});
  }
  for (const TensorType& type : output_types) {
    Value output = NewValue(ValueKind::kOutput, type);
    output.data_->producer = added;
    output.data_->index = added->output_count();
    added->outputs_.push_back(output);
  }
  Link(added, before);
  return added;
}

void Graph::AddResult(Result result) {
  result.value.data_->uses.push_back(
      {nullptr, static_cast<int>(results_.size())});
  results_.push_back(std::move(result));
}

void Graph::SetResults(std::vector<Result> results) {
  for (int i = 0; i < std::ssize(results_); ++i) {
    DropUse(results_[i].value, {nullptr, i});
  }
  results_.clear();
  for (Result& result : results) AddResult(std::move(result));
}

void Graph::SetInput(Node* node, int index, Value value) {
  DropUse(node->inputs_[index], {node, index});
  node->is_checked_ &= node->inputs_[index].type() == value.type();
  node->inputs_[index] = value;
  value.data_->uses.push_back({node, index});
}

void Graph::SetOrigin(Node* node, Origin origin) {
  storage_->nodes[node->id()].origin_ = std::move(origin);
}

void Graph::ReplaceAllUses(Value old_value, Value new_value) {
  const bool retypes = old_value.type() != new_value.type();
  for (const Use& use : std::exchange(old_value.data_->uses, {})) {
    if (retypes && use.user != nullptr) use.user->is_checked_ = false;
    (use.user != nullptr ? use.user->inputs_[use.index]
                         : results_[use.index].value) = new_value;
    new_value.data_->uses.push_back(use);
  }
}

bool Graph::EraseIfUnused(Node* node) {
  bool erased = false;
  for (std::vector<Node*> pending = {node}; !pending.empty();) {
    Node* candidate = pending.back();
    pending.pop_back();
    if (candidate->erased_ ||
        !std::ranges::all_of(candidate->outputs_, [](Value output) {
          return output.uses().empty();
        })) {
      continue;
    }
    Unlink(candidate);
    candidate->erased_ = erased = true;
    ++erased_count_;
    for (int i = 0; i < candidate->input_count(); ++i) {
      Value input = candidate->inputs_[i];
      DropUse(input, {candidate, i});
      if (input.producer() != nullptr) pending.push_back(input.producer());
    }
  }
  return erased;
}

bool Graph::EraseUnused() {
  bool erased = false;
  for (Node* node : nodes()) erased |= EraseIfUnused(node);
  return erased;
}

void Graph::Reorder(absl::Span<Node* const> order) {
  first_ = last_ = nullptr;
  for (Node* node : order) Link(node, nullptr);
}

void Graph::Compact() {
  if (3 * erased_count_ <= node_count()) return;
  const std::vector<Node*> order = nodes();
  Values new_values(value_count());
  std::vector<Node*> new_nodes(node_count());
  const auto old = std::exchange(storage_, std::make_unique<Storage>());
  const auto relocate = [&](Value& value) {
    Value& moved = new_values[value.id()];
    if (!moved) {
      moved = Value(&storage_->values.emplace_back(std::move(*value.data_)));
      moved.data_->id = value_count() - 1;
    }
    value = moved;
  };

  std::ranges::for_each(parameters_, relocate);
  first_ = last_ = nullptr;
  for (Node* node : order) {
    Node*& moved = new_nodes[node->id()];
    moved = &storage_->nodes.emplace_back(std::move(*node));
    moved->id_ = node_count() - 1;
    std::ranges::for_each(moved->inputs_, relocate);
    for (Value& output : moved->outputs_) {
      relocate(output);
      output.data_->producer = moved;
    }
    Link(moved, nullptr);
  }
  for (Result& result : results_) {
    relocate(result.value);
    if (result.tied_to) relocate(result.tied_to);
  }
  for (Value::Data& value : storage_->values) {
    for (Use& use : value.uses) {
      if (use.user != nullptr) use.user = new_nodes[use.user->id()];
    }
  }
  for (auto& [name, parameter] : parameters_by_name_) relocate(parameter);
  std::erase_if(constants_, [&](const auto& entry) {
    return !new_values[entry.second.id()];
  });
  for (auto& [key, constant] : constants_) relocate(constant);
  erased_count_ = 0;
}

void Graph::Link(Node* node, Node* before) {
  Node*& link_back = before != nullptr ? before->previous_ : last_;
  node->next_ = before;
  node->previous_ = link_back;
  (link_back != nullptr ? link_back->next_ : first_) = node;
  link_back = node;
}

void Graph::Unlink(Node* node) {
  (node->previous_ != nullptr ? node->previous_->next_ : first_) = node->next_;
  (node->next_ != nullptr ? node->next_->previous_ : last_) = node->previous_;
}

void Graph::DropUse(Value value, Use use) {
  std::vector<Use>& uses = value.data_->uses;
  // Recent uses are the likeliest to go, and the order means nothing.
  *std::find(uses.rbegin(), uses.rend(), use) = uses.back();
  uses.pop_back();
}

}  // namespace benday
