#include "patterns/padding/probe.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <iterator>
#include <set>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "core/ir/op.h"

namespace benday::padding {
namespace {

// Bounds the recursion of Copy().
constexpr int kMaxDepth = 64;

// Such as a check or a mark, which must not happen twice.
bool PassesOnItsInput(const Node& node) {
  return node.def().view && node.def().view(node) &&
         node.output().type() == node.input().type();
}

// The strides between which the axes with flags lie.
using Spans = std::vector<std::pair<int64_t, int64_t>>;

bool Overlaps(const Spans& spans, int64_t low, int64_t high) {
  return low < high && std::ranges::any_of(
                           spans,
                           [&](const auto& span) {
                             return span.first < high && low < span.second;
                           });
}

std::string TransposeName(const Shape& view, const Ints& perm) {
  Shape sizes;
  Ints order;
  std::ranges::copy_if(view, std::back_inserter(sizes),
                       [](int64_t size) { return size > 1; });
  for (const int64_t axis : perm) {
    if (view[axis] == 1) continue;
    order.push_back(axis - std::count(view.begin(), view.begin() + axis, 1));
  }
  if (std::ranges::is_sorted(order)) return "";
  return absl::StrCat("transpose", ShapeToString(sizes), ShapeToString(order));
}

}  // namespace

Probe::Probe(const Registry& registry, const Graph& program, int64_t most_flags)
    : most_flags_(most_flags),
      builder_(registry, graph_),
      facts_(program.value_count()),
      copies_(program.value_count()),
      terms_{{builder().Scalar(DType::kBool, 1)}} {
  for (const Value parameter : program.parameters()) {
    if (parameter.kind() == ValueKind::kInput) {
      facts_[parameter.id()] = {.depth = 0, .varies = true};
    }
  }
  for (const Node* node : program.nodes()) Learn(*node);
}

void Probe::Learn(const Node& node) {
  const OpDef& def = node.def();
  bool known = !def.collective && node.regions().empty() &&
               (def.elementwise || def.rearranges || def.reduces || def.exact ||
                node.is(op::kIota) || PassesOnItsInput(node));
  Facts facts = {.depth = 0};
  for (const Value input : node.inputs()) {
    if (input.constant() != nullptr && input.constant()->has_data()) {
      facts_[input.id()].depth = 0;
    }
    known = known && IsKnown(input);
    facts.depth = std::max(facts.depth, facts_[input.id()].depth + 1);
    facts.varies = facts.varies || Varies(input);
  }
  if (!known || facts.depth > kMaxDepth) return;
  for (const Value output : node.outputs()) facts_[output.id()] = facts;
}

Value Probe::Copy(Value known) {
  Value& copy = copies_[known.id()];
  if (copy) return copy;
  const Node* node = known.producer();
  if (known.constant() != nullptr) {
    copy = builder_.Constant(*known.constant());
  } else if (node == nullptr) {
    copy = graph_.AddParameter(known.name(), known.type());
  } else if (PassesOnItsInput(*node)) {
    copy = Copy(node->input());
  } else {
    Values inputs;
    for (const Value input : node->inputs()) inputs.push_back(Copy(input));
    copy = builder_.Clone(*node, std::move(inputs)).Get(known.index());
  }
  return copy;
}

Elements Probe::Map(const Elements& from, Shape view, const std::string& name,
                    absl::FunctionRef<Value(Value)> map) {
  if (ElementCount(view) > most_flags_) return AllOf(view);
  const OpBuilder b = builder();
  Elements to = {std::move(view)};
  for (const int term : from.is_all() ? Terms{kAlways} : from.terms) {
    const auto [known, is_new] =
        mapped_.emplace(std::pair(term, name), static_cast<int>(terms_.size()));
    if (is_new) {
      const Value flags = map(b.Reshape(terms_[term].flags, from.view));
      terms_.push_back({b.Broadcast(flags, to.view), IsOfKeys(term)});
    }
    to.terms.insert(known->second);
  }
  return to;
}

Elements Probe::Resize(const Elements& from, const Shape& view) {
  if (from.is_all()) return AllOf(view);
  if (from.view == view) return from;
  // Axes of size 1 stay out of the name, so that all ranks share the result.
  std::string name = "resize";
  Ints joined;
  for (int axis = 0; axis < std::ssize(view); ++axis) {
    if (view[axis] < from.view[axis]) joined.push_back(axis);
    if (view[axis] > 1 || from.view[axis] > 1) {
      absl::StrAppend(&name, " ", from.view[axis], ">", view[axis]);
    }
  }
  return Map(from, view, name,
             [&](Value flags) { return builder().ReduceMax(flags, joined); });
}

Elements Probe::Unbroadcast(const Elements& from, const Shape& shape) {
  const int64_t extra = std::ssize(from.view) - std::ssize(shape);
  Shape view(from.view.size(), 1);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] > 1) view[extra + axis] = from.view[extra + axis];
  }
  Elements to = Resize(from, view);
  to.view.erase(to.view.begin(), to.view.begin() + extra);
  return to;
}

// A new axis has flags if it shares a stride with an old one that has. In a
// shape that is cut at the strides of both, that only repeats flags.
Elements Probe::Reshape(const Elements& from, const Shape& old_shape,
                        const Shape& new_shape) {
  if (from.is_all()) return AllOf(new_shape);
  Spans old_spans, new_spans;
  std::set<int64_t, std::greater<>> cuts = {1, ElementCount(old_shape)};
  int64_t stride = 1;
  for (size_t axis = old_shape.size(); axis-- > 0; stride *= old_shape[axis]) {
    if (from.view[axis] == 1) continue;
    old_spans.emplace_back(stride, stride * old_shape[axis]);
    cuts.insert({stride, stride * old_shape[axis]});
  }
  Shape view(new_shape.size(), 1);
  stride = 1;
  for (size_t axis = new_shape.size(); axis-- > 0; stride *= new_shape[axis]) {
    if (!Overlaps(old_spans, stride, stride * new_shape[axis])) continue;
    view[axis] = new_shape[axis];
    new_spans.emplace_back(stride, stride * new_shape[axis]);
    cuts.insert({stride, stride * new_shape[axis]});
  }
  if (ElementCount(view) == ElementCount(from.view)) return {view, from.terms};

  Shape old_view, new_view;
  for (auto high = cuts.begin(), low = std::next(high); low != cuts.end();
       high = low++) {
    if (*high % *low != 0) return AllOf(new_shape);
    old_view.push_back(Overlaps(old_spans, *low, *high) ? *high / *low : 1);
    new_view.push_back(Overlaps(new_spans, *low, *high) ? *high / *low : 1);
  }
  const Elements to = Resize({old_view, from.terms}, new_view);
  return to.is_all() ? AllOf(new_shape) : Elements{view, to.terms};
}

Elements Probe::Transpose(const Elements& from, const Ints& perm) {
  Shape view;
  for (const int64_t axis : perm) view.push_back(from.view[axis]);
  const Ints inverse = InversePermutation(perm);
  const std::string name = TransposeName(from.view, perm);
  if (name.empty()) return {view, from.terms};
  const Elements to = Map(from, view, name, [&](Value flags) {
    return builder().Transpose(flags, perm);
  });
  // Models transpose there and back in every layer.
  for (const int term : from.terms) {
    mapped_.emplace(
        std::pair(mapped_[{term, name}], TransposeName(view, inverse)), term);
  }
  return to;
}

Elements Probe::Union(const Elements& one, const Elements& other) {
  const Shape view = *BroadcastShapes(one.view, other.view);
  if (one.is_all() || other.is_all() || ElementCount(view) > most_flags_) {
    return AllOf(view);
  }
  Elements both = Resize(one, view);
  both.terms.merge(Resize(other, view).terms);
  return both;
}

Value Probe::AnyOf(const Terms& terms) {
  const OpBuilder b = builder();
  Value any;
  for (const int term : terms) {
    const Value flags =
        b.Reshape(terms_[term].flags, {terms_[term].flags.size()});
    any = any ? b.Or(any, flags) : flags;
  }
  return any;
}

void Probe::MarkAsClosed(const Elements& made, const std::string& name) {
  for (const int term : made.terms)
    mapped_.emplace(std::pair(term, name), term);
}

void Probe::MarkAsKeys(const Elements& keys) {
  for (const int term : keys.terms) terms_[term].is_of_keys = true;
}

}  // namespace benday::padding
