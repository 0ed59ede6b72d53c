// Undoes what quantisers and optimizers have done to a last layer.

#ifndef BENDAY_FRONTEND_HEADS_PLAIN_TAIL_H_
#define BENDAY_FRONTEND_HEADS_PLAIN_TAIL_H_

#include <string>

#include "core/base/status.h"
#include "core/model/model.h"
#include "core/plugin/registry.h"

namespace benday {

// If `output` comes from a quantised or fused linear layer, has it come from
// one of plain float ops with the same weights, which can then be replaced. The
// result is no longer rounded, since new classes would not fit the old range.
absl::Status MakeTailPlain(const Registry& registry, Model& model,
                           const std::string& output);

}  // namespace benday

#endif  // BENDAY_FRONTEND_HEADS_PLAIN_TAIL_H_
