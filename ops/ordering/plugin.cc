// Shape inference for the op of vocabulary.h. Its result has no gradient.

#include "core/plugin/plugin.h"

#include <cstdint>
#include <string>

#include "ops/ordering/vocabulary.h"

namespace benday {
namespace {

absl::StatusOr<Types> InferTopIndices(const Node& node) {
  Shape shape = node.input().shape();
  const int64_t count = node.attrs().GetInt("count");
  if (shape.empty() || count < 0 || count > shape.back()) {
    return Invalid("cannot take ", count, " elements from each row of shape ",
                   ShapeToString(shape));
  }
  shape.back() = count;
  return Types{{DType::kI64, shape}};
}

}  // namespace
}  // namespace benday

BENDAY_PLUGIN(registry) {
  registry.AddOp({.key = std::string(benday::op::kTopIndices),
                  .attributes = "count:int smallest:int?",
                  .infer = benday::InferTopIndices,
                  .rowwise = true});
}
