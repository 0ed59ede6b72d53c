// Hands a model's large initializers to a session, and takes them back.

#ifndef BENDAY_FRONTEND_WEIGHTS_FROZEN_WEIGHTS_H_
#define BENDAY_FRONTEND_WEIGHTS_FROZEN_WEIGHTS_H_

#include <set>
#include <string>

#include "core/base/status.h"
#include "core/model/model.h"
#include "core/session/session.h"

namespace benday {

// The initializers that are too large to fold, and so become frozen weights
// unless they train. The rest stay constants of the programs.
std::set<std::string> LargeInitializers(const ModelGraph& graph);

// Makes `value` a frozen weight, at the width that a file gives it.
absl::Status AddFrozen(Session& session, const std::string& name, Tensor value);

// Fills in the placeholders of `graph` that stand for frozen weights.
absl::Status FillFrozen(const Session& session, ModelGraph& graph);

// Adds them all as frozen, and leaves placeholders.
absl::Status MoveLargeInitializers(ModelGraph& graph, Session& session);

}  // namespace benday

#endif  // BENDAY_FRONTEND_WEIGHTS_FROZEN_WEIGHTS_H_
