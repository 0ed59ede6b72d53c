#include "ops/backpropagate.h"

#include <algorithm>
#include <ranges>
#include <vector>

#include "ops/op_builder.h"

namespace benday {
namespace {

class BackwardWalk {
 public:
  BackwardWalk(Builder& b, const Values& sources)
      : b_(b),
        nodes_(b.graph().nodes()),
        active_(b.graph().value_count()),
        gradients_(b.graph().value_count()) {
    for (Value source : sources) active_[source.id()] = IsFloat(source.dtype());
    for (const Node* node : nodes_) {
      const auto is_active = [&](Value input) { return IsActive(input); };
      if (std::ranges::none_of(node->inputs(), is_active)) continue;
      for (Value output : node->outputs()) {
        active_[output.id()] = IsFloat(output.dtype());
      }
    }
  }

  void Accumulate(Value value, Value gradient) {
    if (!gradient || !b_.ok() || !IsActive(value)) return;
    if (gradient.dtype() != value.dtype() ||
        BroadcastShapes(value.shape(), gradient.shape()) != gradient.shape()) {
      b_.builder().FailWith(Internal("the gradient of a ",
                                     value.type().ToString(), " is a ",
                                     gradient.type().ToString()));
      return;
    }
    gradient = b_.Unbroadcast(gradient, value.shape());
    Value& sum = gradients_[value.id()];
    sum = sum ? b_.Add(sum, gradient) : gradient;
  }

  void Run() {
    const Origin outer = b_.builder().origin();
    for (const Node* node : std::views::reverse(nodes_)) {
      if (b_.ok()) Differentiate(*node);
    }
    b_.builder().set_origin(outer);
  }

  Value GradientOf(Value value) const { return gradients_[value.id()]; }

 private:
  bool IsActive(Value value) const { return active_[value.id()]; }

  void Differentiate(const Node& node) {
    Cotangents cotangents;
    bool reached = false;
    for (Value output : node.outputs()) {
      cotangents.dy.push_back(GradientOf(output));
      reached = reached || GradientOf(output);
    }
    for (Value input : node.inputs()) {
      cotangents.wanted.push_back(IsActive(input));
    }
    if (!reached || std::ranges::count(cotangents.wanted, true) == 0) return;

    Origin origin = node.origin();
    origin.role = Role::kBackward;
    b_.builder().set_origin(origin);
    if (!node.def().gradient) {
      b_.builder().FailWith(
          Unsupported("the op '", node.op(), "' has no gradient"));
      return;
    }
    const Values dx = node.def().gradient(b_.builder(), node, cotangents);
    for (int i = 0; i < node.input_count(); ++i) {
      Accumulate(node.input(i), dx.Get(i));
    }
  }

  OpBuilder b_;
  std::vector<Node*> nodes_;
  std::vector<bool> active_;  // By value id: a float that a source affects.
  Values gradients_;          // By value id.
};

}  // namespace

Values Backpropagate(Builder& b, const Values& outputs, const Values& dy,
                     const Values& sources) {
  if (!b.ok()) return Values(sources.size());
  BackwardWalk walk(b, sources);
  for (size_t i = 0; i < outputs.size(); ++i) {
    walk.Accumulate(outputs[i], dy.Get(i));
  }
  walk.Run();
  Values gradients;
  for (Value source : sources) gradients.push_back(walk.GradientOf(source));
  return gradients;
}

}  // namespace benday
