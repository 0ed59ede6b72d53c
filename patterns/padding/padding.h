// The parts of the plugin.

#ifndef BENDAY_PATTERNS_PADDING_PADDING_H_
#define BENDAY_PATTERNS_PADDING_PADDING_H_

#include "core/plugin/registry.h"

namespace benday::padding {

void AddRowOps(Registry& registry);

absl::StatusOr<bool> SkipPadding(Program& program, const PassContext& context);

}  // namespace benday::padding

#endif  // BENDAY_PATTERNS_PADDING_PADDING_H_
