// Computes at compile time what depends on constants alone.

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <optional>

#include "core/ir/op.h"
#include "ops/op_builder.h"
#include "ops/quantized/vocabulary.h"
#include "patterns/simplify/rules.h"

namespace benday::simplify {
namespace {

// Larger work is left to the step, so that compiling stays fast and each
// program holds little of its own.
constexpr int64_t kMaxElements = int64_t{1} << 16;

// A graph keeps every constant that it has had, so a pass makes only so many.
// Scalars and shapes are folded regardless.
constexpr int64_t kMaxBytesMade = 100'000'000;
constexpr int64_t kFreeBytes = 512;

bool IsSmall(Value value) { return value.size() <= kMaxElements; }

bool IsKnown(Value value) {
  return value.constant() != nullptr && value.constant()->has_data();
}

// Equal elements become a broadcast, which other rules can see through.
Value Compact(OpBuilder b, const Tensor& tensor) {
  const int64_t width = ByteWidth(tensor.dtype());
  const auto* bytes = static_cast<const char*>(tensor.data());
  if (tensor.size() < 2 || tensor.size() > kMaxElements ||
      std::memcmp(bytes, bytes + width, tensor.bytes() - width) != 0) {
    return b.Constant(tensor);
  }
  absl::StatusOr<Tensor> first =
      Tensor::Borrow({tensor.dtype(), {}}, bytes).Clone();
  if (!first.ok()) return b.builder().FailWith(first.status());
  return b.Broadcast(b.Constant(*first), tensor.shape());
}

Values Fold(OpBuilder b, const Node& node, int64_t& bytes_made) {
  if (node.is(op::kBroadcast) && node.output().size() > node.input().size()) {
    return {};
  }
  if (node.is(op::kDequantize)) return {};     // Weights keep their width.
  if (node.attrs().Has("watched")) return {};  // Autodiff needs this mark.
  const bool cheap = node.is(op::kReshape) ||  // It shares the elements.
                     (std::ranges::all_of(node.inputs(), IsSmall) &&
                      std::ranges::all_of(node.outputs(), IsSmall));
  if (!cheap || !node.regions().empty() ||
      !std::ranges::all_of(node.inputs(), IsKnown)) {
    return {};
  }
  if (const int64_t bytes = node.output().type().bytes();
      bytes > kFreeBytes && !node.is(op::kReshape)) {
    if (bytes_made > kMaxBytesMade) return {};
    bytes_made += bytes;
  }
  Values constants;
  for (Value output : node.outputs()) {
    // A check that fails stays, and fails the run.
    const std::optional<Tensor> tensor = b.builder().EvaluateIfConstant(output);
    if (!tensor) return {};
    constants.push_back(Compact(b, *tensor));
  }
  return constants;
}

}  // namespace

void AddFoldingRules(Rules& rules) {
  auto fold = [bytes_made = int64_t{0}](OpBuilder b, const Node& node) mutable {
    return Fold(b, node, bytes_made);
  };
  rules.push_back({"", fold});
}

}  // namespace benday::simplify
