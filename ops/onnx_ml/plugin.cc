// The op of ai.onnx.ml with which scikit-learn's exports pick columns, and turn
// a class's position into its label.

#include "core/plugin/plugin.h"

#include "ops/op_builder.h"

namespace benday {
namespace {

// The elements of the last axis at the indices, whose own shape does not count.
// A vector gives a matrix of one row.
Values ArrayFeatureExtractor(OpBuilder b, const Node& node) {
  Value x = node.input(0);
  if (x.rank() == 0) return b.Fail("needs a tensor with at least one axis");
  if (x.rank() == 1) x = b.Reshape(x, {1, x.size()});
  const Value indices = b.Reshape(node.input(1), {node.input(1).size()});
  return b.Gather(x, b.CheckedIndices(indices, x.dim(-1)), x.rank() - 1);
}

}  // namespace
}  // namespace benday

BENDAY_PLUGIN(registry) {
  registry.AddOp({.key = "ai.onnx.ml.ArrayFeatureExtractor",
                  .inputs = {2},
                  .decompose = benday::ArrayFeatureExtractor});
}
