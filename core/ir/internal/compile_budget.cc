#include "core/ir/internal/compile_budget.h"

#include <cstdint>

#include "core/ir/alias_analysis.h"

namespace benday {
namespace {

constexpr int64_t kMaxNodes = 2'000'000;
constexpr int64_t kMaxBytes = 500'000'000;

// Shape arithmetic goes on when the bytes are spent. The nodes bound it.
constexpr int64_t kFreeBytes = 512;

}  // namespace

absl::Status CompileBudget::SpendNodes(int64_t count) {
  nodes_ += count;
  if (nodes_ <= kMaxNodes) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      absl::StrCat("the model expands to more than the limit of ", kMaxNodes,
                   " nodes, with its loops and branches written out"));
}

absl::Status CompileBudget::SpendBytes(int64_t bytes) {
  if (bytes <= kFreeBytes) return absl::OkStatus();
  if (bytes > kMaxBytes - bytes_) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the tensors to compute at compile time come to ",
                     BytesToString(bytes_ + bytes), ", over the limit of ",
                     BytesToString(kMaxBytes)));
  }
  bytes_ += bytes;
  return absl::OkStatus();
}

absl::Status CompileBudget::SpendOnComputing(const Node& node) {
  int64_t bytes = 0;
  for (Value output : node.outputs()) bytes += output.type().bytes();
  if (!IsView(node)) {
    for (Value input : node.inputs()) bytes += input.type().bytes();
  }
  return SpendBytes(bytes);
}

}  // namespace benday
