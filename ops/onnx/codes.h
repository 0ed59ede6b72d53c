// Lets gradients pass through the integers of a quantised model.
//
// Such a tensor is the output of coded(exact, levels), where `levels` has the
// same numbers as f32, and a gradient. Rules that know of this read the levels,
// and any other gets the integers. Whichever form nothing reads is dead code.

#ifndef BENDAY_OPS_ONNX_CODES_H_
#define BENDAY_OPS_ONNX_CODES_H_

#include "core/ir/op.h"
#include "ops/onnx/rule.h"

namespace benday::onnx_ops {

OpDef CodedDefinition();

Value Coded(OpBuilder b, Value exact, Value levels);

// Null unless `x` is coded.
Value LevelsOf(Value x);

// Its levels if it has any, and otherwise a cast.
Value AsLevels(OpBuilder b, Value x);

// For op::kRound and its kin, with a gradient that passes straight through.
Value Through(OpBuilder b, op::Key key, const Values& operands);

// Applies the rule of an op that quantisers run on codes to their levels.
// Returns nothing if this is no such op, or if it has no coded input.
Values OnLevels(OpBuilder b, const Node& node, const OnnxOp& op);

}  // namespace benday::onnx_ops

#endif  // BENDAY_OPS_ONNX_CODES_H_
