// Sequences and optionals, whose form is known at compile time.
//
// The IR has no such types. Each is the output of a kContainerOp that lists its
// tensors, and rules read that node's inputs. Nothing reads the output itself,
// so the node is dead once the model is imported.

#ifndef BENDAY_OPS_ONNX_CONTAINERS_H_
#define BENDAY_OPS_ONNX_CONTAINERS_H_

#include "core/ir/op.h"
#include "ops/onnx/rule.h"

namespace benday::onnx_ops {

// Lowering such a node that is still in use is an error.
OpDef ContainerDefinition();

inline bool IsContainer(Value value) { return !ContainerKindOf(value).empty(); }

}  // namespace benday::onnx_ops

#endif  // BENDAY_OPS_ONNX_CONTAINERS_H_
