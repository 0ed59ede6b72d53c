// Sets of a value's elements, as formulas over a program's inputs.

#ifndef BENDAY_PATTERNS_PADDING_PROBE_H_
#define BENDAY_PATTERNS_PADDING_PROBE_H_

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "core/ir/builder.h"
#include "ops/op_builder.h"

namespace benday::padding {

using Terms = std::set<int>;

// The elements at which any of the terms, which are flags, is true. Unions stay
// lists, so the layers of a model share a few terms, and compare without them.
struct Elements {
  bool is_all() const { return terms.empty(); }

  Shape view;  // Of the flags. It has the value's rank, and broadcasts to it.
  Terms terms;
};

// Holds the terms in a graph of its own, so asking changes no program. Whatever
// it cannot express becomes all elements.
class Probe {
 public:
  // No term gets more than `most_flags`.
  Probe(const Registry& registry, const Graph& program, int64_t most_flags);

  Graph& graph() { return graph_; }
  OpBuilder builder() { return builder_; }

  // Whether a value of the program follows from its inputs and constants by a
  // few cheap ops; and whether an input is among those.
  bool IsKnown(Value value) const { return facts_[value.id()].depth >= 0; }
  bool Varies(Value value) const { return facts_[value.id()].varies; }
  Value Copy(Value known);

  // Replaces each term, in the shape of its view, by what `map` makes of it, in
  // the shape of `view`. Calls with the same `name` must do the same.
  Elements Map(const Elements& from, Shape view, const std::string& name,
               absl::FunctionRef<Value(Value)> map);

  // Along each axis, repeats the flags or joins them.
  Elements Resize(const Elements& from, const Shape& view);

  // Those of a value of this shape that broadcast to any of them.
  Elements Unbroadcast(const Elements& from, const Shape& shape);

  Elements Reshape(const Elements& from, const Shape& old_shape,
                   const Shape& new_shape);
  Elements Transpose(const Elements& from, const Ints& perm);
  Elements Union(const Elements& one, const Elements& other);

  // A vector of flags.
  Value AnyOf(const Terms& terms);

  // Says that the map of that name adds nothing to these, which it made.
  void MarkAsClosed(const Elements& made, const std::string& name);

  // Marks the terms that attention's masks give. Those made of them inherit it.
  void MarkAsKeys(const Elements& keys);
  bool IsOfKeys(int term) const { return terms_[term].is_of_keys; }

 private:
  struct Facts {
    int depth = -1;
    bool varies = false;
  };
  struct Term {
    Value flags;
    bool is_of_keys = false;
  };

  static constexpr int kAlways = 0;  // The term that all elements stand for.

  void Learn(const Node& node);

  int64_t most_flags_;
  Graph graph_;
  Builder builder_;
  std::vector<Facts> facts_;  // By the program's values, like the next.
  Values copies_;
  std::vector<Term> terms_;
  std::map<std::pair<int, std::string>, int> mapped_;
};

inline Elements AllOf(const Shape& shape) { return {Shape(shape.size(), 1)}; }

}  // namespace benday::padding

#endif  // BENDAY_PATTERNS_PADDING_PROBE_H_
