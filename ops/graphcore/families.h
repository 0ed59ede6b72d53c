// The ops of the domain ai.graphcore, and what their rules share.

#ifndef BENDAY_OPS_GRAPHCORE_FAMILIES_H_
#define BENDAY_OPS_GRAPHCORE_FAMILIES_H_

#include <algorithm>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <utility>

#include "core/plugin/registry.h"  // IWYU pragma: export
#include "ops/op_builder.h"        // IWYU pragma: export

namespace benday::graphcore {

void AddCollectives(Registry& registry);
void AddFormulas(Registry& registry);
void AddLayoutOps(Registry& registry);
void AddLosses(Registry& registry);

inline void AddMacro(Registry& registry, std::string_view type, Arity inputs,
                     std::string attributes,
                     std::function<Values(OpBuilder, const Node&)> rule) {
  registry.AddOp({.key = absl::StrCat("ai.graphcore.", type),
                  .inputs = inputs,
                  .attributes = std::move(attributes),
                  .decompose = std::move(rule)});
}

// Returns whether the builder is still without error.
template <typename... Parts>
bool Require(OpBuilder b, bool condition, const Parts&... parts) {
  if (!condition) b.Fail(parts...);
  return b.ok();
}

// An axis of `x`, made non-negative. Zero after an error.
inline int64_t Axis(OpBuilder b, Value x, int64_t axis) {
  if (!Require(b, axis >= -x.rank() && axis < x.rank(), "axis ", axis,
               " is out of range for the shape ", ShapeToString(x.shape()))) {
    return 0;
  }
  return axis < 0 ? axis + x.rank() : axis;
}

// Distinct axes of `x`, made non-negative. Empty after an error.
inline Ints Axes(OpBuilder b, Value x, const Ints& given) {
  Ints axes;
  for (int64_t each : given) {
    const int64_t axis = Axis(b, x, each);
    if (!Require(b, std::ranges::count(axes, axis) == 0, "axis ", axis,
                 " is listed twice")) {
      return {};
    }
    axes.push_back(axis);
  }
  return axes;
}

}  // namespace benday::graphcore

#endif  // BENDAY_OPS_GRAPHCORE_FAMILIES_H_
