// The parts of the plugin.

#ifndef BENDAY_PATTERNS_UPDATE_PASSES_H_
#define BENDAY_PATTERNS_UPDATE_PASSES_H_

#include <string>
#include <vector>

#include "core/ir/builder.h"
#include "core/plugin/pass.h"
#include "core/plugin/registry.h"

namespace benday {

// Emits a check on those `gradients` that can wait for it at little cost in
// memory, and returns its result, a finite f32 scalar. Their updates must
// follow it. Those of the others come later anyway.
struct GradientCheck {
  Value result;
  std::vector<bool> covers;  // For each gradient.
};
GradientCheck CheckGradients(Builder& b, const PassContext& context,
                             const Values& gradients,
                             const std::vector<std::string>& weights);

// The passes that make kUnsoundResult tell of every update, and their op.
void AddWatching(Registry& registry);

}  // namespace benday

#endif  // BENDAY_PATTERNS_UPDATE_PASSES_H_
