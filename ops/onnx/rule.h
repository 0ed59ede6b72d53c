// What the files of this plugin share.

#ifndef BENDAY_OPS_ONNX_RULE_H_
#define BENDAY_OPS_ONNX_RULE_H_

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "ops/onnx/formulas.h"  // IWYU pragma: export

namespace benday::onnx_ops {

// One definition covers every opset. `attributes` is as in OpDef.
struct OnnxOp {
  std::string_view type;  // With its domain, if that is not the default.
  Arity inputs;
  std::string attributes;
  std::function<Values(OpBuilder, const Node&)> rule;
};
using OnnxOps = std::vector<OnnxOp>;

// The families, one to a file.
OnnxOps AttentionOps();
OnnxOps CastOps();
OnnxOps ContainerOps();
OnnxOps ControlFlowOps();
OnnxOps CreationOps();
OnnxOps ElementwiseOps();
OnnxOps FourierOps();
OnnxOps IndexingOps();
OnnxOps LayoutOps();
OnnxOps LinearAlgebraOps();
OnnxOps NgramOps();
OnnxOps NormalizationOps();
OnnxOps QuantizationOps();
OnnxOps RecurrentOps();
OnnxOps ReductionOps();
OnnxOps ResizeOps();
OnnxOps SamplingOps();
OnnxOps SelectionOps();
OnnxOps TrainingOps();
OnnxOps WindowOps();

// Emits the graph that the attribute `name` holds, and returns its outputs.
Values Subgraph(OpBuilder b, const Node& node, std::string_view name,
                const Values& arguments);

// Runs `step(b, index, state)` in a loop, `count` times. It returns the next
// state and then any further values. The result is the last state and then
// those values, stacked along a new first axis.
using Step = std::function<Values(OpBuilder, Value, const Values&)>;
Values Recur(OpBuilder b, int64_t count, const Values& initial,
             const Step& step);

}  // namespace benday::onnx_ops

#endif  // BENDAY_OPS_ONNX_RULE_H_
