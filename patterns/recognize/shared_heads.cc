// Keys and values whose heads a model repeats, for several heads of queries.

#include <cstdint>

#include "ops/op_builder.h"
#include "patterns/matchers.h"
#include "patterns/recognize/rules.h"

namespace benday::recognize {
namespace {

int64_t SizeAfter(Value x, int64_t axis) {
  return ElementCount(absl::MakeConstSpan(x.shape()).subspan(axis + 1));
}

// x with one of each run of equal elements along `axis`, or null.
Value WithoutRepeats(OpBuilder b, Value x, int64_t axis) {
  const Node* node = x.producer();
  if (node != nullptr && node->is(op::kTranspose)) {
    const Ints perm = node->attrs().GetInts("perm");
    const Value source = WithoutRepeats(b, node->input(), perm[axis]);
    return source ? b.Transpose(source, perm) : Value();
  }
  while (node != nullptr && node->is(op::kReshape))
    node = node->input().producer();
  if (node == nullptr || !node->is(op::kBroadcast)) return {};
  const Value single = node->input();
  const Value many = node->output();
  const int64_t times = many.size() / single.size();
  for (int i = 0; i < many.rank() && times > 1; ++i) {
    if (many.dim(i) == times && single.dim(i - many.rank()) == 1 &&
        SizeAfter(many, i) == SizeAfter(x, axis) && x.dim(axis) % times == 0) {
      Shape shape = x.shape();
      shape[axis] /= times;
      return b.Reshape(single, shape);
    }
  }
  return {};
}

}  // namespace

Value SharedHeads(OpBuilder b, const Node& attention) {
  Values inputs = attention.inputs();
  for (const int part : {1, 2}) {
    if (inputs[part].size() == 0) return {};
    inputs[part] = WithoutRepeats(b, inputs[part], /*axis=*/2);
    if (!inputs[part]) return {};
  }
  if (inputs[1].dim(2) != inputs[2].dim(2)) return {};
  return b.Emit(op::kAttention, inputs, attention.attrs());
}

}  // namespace benday::recognize
