// The cross entropy of a frozen layer with many classes.

#include <algorithm>
#include <cstdint>

#include "core/base/rounding.h"
#include "ops/composites/vocabulary.h"
#include "ops/op_builder.h"
#include "patterns/matchers.h"
#include "patterns/recognize/rules.h"

namespace benday::recognize {
namespace {

// Fewer stay in the caches as they are.
constexpr int64_t kFewestLogits = 4 << 20;

// Each slice reads the whole weight twice, so they should be few.
constexpr int64_t kMostLogits = 32 << 20;
constexpr int64_t kFewestRows = 128;

bool IsFrozen(Value x) {
  const Node* node = x.producer();
  if (node == nullptr)
    return x.constant() != nullptr || x.is(VariableKind::kFrozen);
  return node->regions().empty() && node->input_count() > 0 &&
         std::ranges::all_of(node->inputs(), IsFrozen);
}

}  // namespace

Value OutputLayer(OpBuilder b, const Node& loss) {
  const Value logits = loss.input();
  if (logits.size() < kFewestLogits) return {};
  const Node* reader = &loss;
  while (const Node* view = SoleProducer(*reader, 0, op::kReshape))
    reader = view;
  const Node* product = SoleProducer(*reader, 0, op::kMatMul);
  if (product == nullptr || product->attrs().GetBool("transpose_a") ||
      product->input(1).rank() != 2 ||
      product->output().dim(-1) != logits.dim(1) ||
      product->input().size() == 0 || !IsFrozen(product->input(1))) {
    return {};
  }
  const int64_t rows = logits.dim(0);
  const int64_t slices =
      CeilDiv(rows, std::max(kMostLogits / logits.dim(1), kFewestRows));
  b.builder().set_origin(product->origin());
  return b.Emit(op::kLinearCrossEntropy,
                {b.Reshape(product->input(), {rows, product->input().dim(-1)}),
                 product->input(1), loss.input(1)},
                {{"transpose_b", product->attrs().GetInt("transpose_b")},
                 {"rows", CeilDiv(rows, slices)}});
}

}  // namespace benday::recognize
