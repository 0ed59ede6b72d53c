#include "frontend/parts.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "core/base/rounding.h"
#include "frontend/loss.h"

namespace benday {
namespace {

// Repeats rows from the start, so that the padding is valid input, and is
// typical enough not to upset a batch's statistics.
absl::StatusOr<Tensor> Padded(const Tensor& tensor, int64_t rows) {
  TensorType type = tensor.type();
  type.shape[0] = rows;
  if (!tensor.has_data()) return Tensor::Placeholder(type);
  ABSL_ASSIGN_OR_RETURN(Tensor padded, Tensor::Zeros(type));
  for (int64_t at = 0; at < type.bytes(); at += tensor.bytes()) {
    std::copy_n(static_cast<const char*>(tensor.data()),
                std::min(tensor.bytes(), type.bytes() - at),
                static_cast<char*>(padded.mutable_data()) + at);
  }
  return padded;
}

}  // namespace

std::optional<int64_t> FixedBatchSize(const std::vector<ValueInfo>& inputs) {
  std::optional<int64_t> size;
  for (const ValueInfo& input : inputs) {
    if (!input.shape || input.shape->empty()) continue;
    const int64_t first = input.shape->front().size;
    if (first < 1 || size.value_or(first) != first) return std::nullopt;
    size = first;
  }
  return size;
}

absl::Status CheckBatchIsFirst(const std::vector<ValueInfo>& inputs) {
  const auto names_batch = [](const Dim& dim) {
    return absl::StrContainsIgnoreCase(dim.symbol, "batch");
  };
  for (const ValueInfo& input : inputs) {
    if (input.shape && std::ranges::any_of(*input.shape, names_batch) &&
        !names_batch(input.shape->front())) {
      return Invalid("a batch is cut along each input's first axis, but '",
                     input.name, "' is ", input.TypeToString());
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<int64_t> CountBatchRows(const TensorMap& batch) {
  const TensorMap::value_type* first = nullptr;
  for (const auto& entry : batch) {
    const Shape& shape = entry.second.shape();
    if (shape.empty()) continue;
    if (first == nullptr) first = &entry;
    if (shape[0] != first->second.shape()[0]) {
      return Invalid("the batch cannot be cut into parts: '", first->first,
                     "' has ", first->second.shape()[0], " rows, but '",
                     entry.first, "' has ", shape[0]);
    }
  }
  return first != nullptr ? first->second.shape()[0] : 0;
}

absl::Status Parts::Explain(const absl::Status& status) const {
  if (count <= 1) return status;
  return InContext(absl::StrCat("in one of the ", count, " parts of the batch"),
                   status);
}

TensorMap Parts::At(int64_t index) const {
  TensorMap part = batch;
  for (auto& [name, tensor] : part) {
    TensorType type = tensor.type();
    if (count <= 1 || type.rank() == 0) continue;
    type.shape[0] /= count;
    tensor = Tensor::Borrow(
        type, static_cast<const char*>(tensor.data()) + index * type.bytes());
  }
  return part;
}

absl::StatusOr<Parts> CutIntoParts(const TensorMap& batch,
                                   const PartRule& rule) {
  if (rule.count == 1 && !rule.rows) return Parts{batch};
  ABSL_ASSIGN_OR_RETURN(const int64_t rows, CountBatchRows(batch));
  if (rows == 0) return Parts{batch};
  int64_t size = rule.rows.value_or(CeilDiv(rows, std::min(rule.count, rows)));
  while (!rule.can_mask && !rule.rows && rows % size != 0) --size;
  Parts parts = {batch, CeilDiv(rows, size)};
  if (rows % size == 0) return parts;
  for (auto& [name, tensor] : parts.batch) {
    if (tensor.shape().empty()) continue;
    ABSL_ASSIGN_OR_RETURN(tensor, Padded(tensor, parts.count * size));
  }
  if (!rule.can_mask) return parts;
  Tensor& real = parts.batch[kRealRows];
  ABSL_ASSIGN_OR_RETURN(real,
                        Tensor::Zeros({DType::kBool, {parts.count * size}}));
  std::fill_n(real.mutable_values<bool>().begin(), rows, true);
  return parts;
}

absl::StatusOr<Parts> NoParts(const TensorMap& batch, int64_t rows) {
  Parts parts = {batch, 0};
  for (auto& [name, tensor] : parts.batch) {
    TensorType type = tensor.type();
    if (type.rank() == 0 || type.shape[0] > 0) continue;
    type.shape[0] = rows;
    ABSL_ASSIGN_OR_RETURN(tensor, Tensor::Zeros(type));
  }
  return parts;
}

}  // namespace benday
