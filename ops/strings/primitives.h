// The ops of the IR that read or make text, with their kernels.

#ifndef BENDAY_OPS_STRINGS_PRIMITIVES_H_
#define BENDAY_OPS_STRINGS_PRIMITIVES_H_

#include "core/plugin/registry.h"
#include "ops/vocabulary.h"

namespace benday::onnx_ops::strings {

// equal(x, y) -> bool, and concat(x, y). The operands broadcast.
inline constexpr op::Key kEqual = "strings.equal";
inline constexpr op::Key kConcat = "strings.concat";

// change_case(x) upper=0: by Unicode's simple mappings.
inline constexpr op::Key kChangeCase = "strings.change_case";

// matches(x) pattern=P -> bool: whether all of it does, in RE2's syntax.
inline constexpr op::Key kMatches = "strings.matches";

// split(x: [..]) pattern=P width=W most=-1 finds=0 shortest=0
//     -> parts: [..,W], counts: i64[..]
// The pieces between up to `most` matches or, with `finds`, the matches
// themselves. Those of under `shortest` characters are left out. Empty strings
// fill up each row, and the counts are whole even if the parts do not fit.
inline constexpr op::Key kSplit = "strings.split";

void AddPrimitives(Registry& registry);

}  // namespace benday::onnx_ops::strings

#endif  // BENDAY_OPS_STRINGS_PRIMITIVES_H_
