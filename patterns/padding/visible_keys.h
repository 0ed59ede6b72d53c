// Which keys an attention's mask lets its queries see.

#ifndef BENDAY_PATTERNS_PADDING_VISIBLE_KEYS_H_
#define BENDAY_PATTERNS_PADDING_VISIBLE_KEYS_H_

#include <optional>

#include "core/ir/graph.h"
#include "patterns/padding/probe.h"

namespace benday::padding {

// The keys and values that those elements of the result may need. Absent if the
// inputs do not tell.
std::optional<Elements> VisibleKeys(Probe& probe, const Node& attention,
                                    const Elements& result);

}  // namespace benday::padding

#endif  // BENDAY_PATTERNS_PADDING_VISIBLE_KEYS_H_
