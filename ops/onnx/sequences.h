// Sequences of tensors whose length is known at compile time.
//
// The IR has no such type. A sequence is the output of a node that lists its
// elements, and rules read that node's inputs. Nothing reads the output itself,
// so the node is dead once the model is imported.

#ifndef BENDAY_OPS_ONNX_SEQUENCES_H_
#define BENDAY_OPS_ONNX_SEQUENCES_H_

#include "core/ir/op.h"
#include "ops/onnx/rule.h"

namespace benday::onnx_ops {

// sequence(x...): that node. Lowering one that is still in use is an error.
OpDef SequenceDefinition();

bool IsSequence(Value value);

}  // namespace benday::onnx_ops

#endif  // BENDAY_OPS_ONNX_SEQUENCES_H_
