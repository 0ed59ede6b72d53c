// The op sliced_matmul of vocabulary.h.

#ifndef BENDAY_PATTERNS_SERIALIZE_MATMUL_SLICED_PRODUCT_H_
#define BENDAY_PATTERNS_SERIALIZE_MATMUL_SLICED_PRODUCT_H_

#include <cstdint>
#include <optional>

#include "core/ir/op.h"
#include "ops/op_builder.h"

namespace benday {

OpDef SlicedMatMulOp();

// The axis of the result along which the slices lie, unless they are added.
std::optional<int64_t> JoinedAxis(const Node& product);

// Emits one of the products, right after the slices that it reads.
Value EmitProductSlice(OpBuilder b, const Node& product, int64_t index);

// A rewrite rule for a matmul: the sliced_matmul that its notes ask for, if
// any.
Value SliceAsNoted(OpBuilder b, const Node& matmul);

}  // namespace benday

#endif  // BENDAY_PATTERNS_SERIALIZE_MATMUL_SLICED_PRODUCT_H_
