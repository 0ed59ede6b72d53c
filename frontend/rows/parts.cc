#include "frontend/rows/parts.h"

#include <algorithm>
#include <cstdint>
#include <set>
#include <string>
#include <utility>

#include "core/base/rounding.h"

namespace benday {

absl::StatusOr<Tensor> WithRows(const Tensor& tensor, int64_t rows) {
  TensorType type = tensor.type();
  type.shape[0] = rows;
  if (!tensor.has_data()) return Tensor::Placeholder(type);
  ABSL_ASSIGN_OR_RETURN(Tensor result, Tensor::Zeros(type));
  for (int64_t at = 0; tensor.bytes() > 0 && at < type.bytes();
       at += tensor.bytes()) {
    std::copy_n(static_cast<const char*>(tensor.data()),
                std::min(tensor.bytes(), type.bytes() - at),
                static_cast<char*>(result.mutable_data()) + at);
  }
  return result;
}

std::string SignatureOf(const TensorMap& batch) {
  std::string signature;
  for (const auto& [name, tensor] : batch) {
    absl::StrAppend(&signature, name, ":", tensor.type().ToString(), "\n");
  }
  return signature;
}

absl::Status Parts::Explain(const absl::Status& status) const {
  if (count <= 1) return status;
  return InContext(absl::StrCat("in one of the ", count, " parts of the batch"),
                   status);
}

std::set<std::string> Parts::InputsWithRows() const {
  std::set<std::string> names;
  for (const auto& [name, tensor] : batch) {
    if (!tensor.shape().empty() && !layout.shared.contains(name)) {
      names.insert(name);
    }
  }
  return names;
}

TensorMap Parts::At(int64_t index) const {
  TensorMap part = batch;
  if (count <= 1) return part;
  for (const std::string& name : InputsWithRows()) {
    Tensor& tensor = part[name];
    TensorType type = tensor.type();
    type.shape[0] /= count;
    tensor =
        tensor.has_data()
            ? Tensor::Borrow(type, static_cast<const char*>(tensor.data()) +
                                       index * type.bytes())
            : Tensor::Placeholder(type);
  }
  return part;
}

void Parts::Share(const std::string& name, Tensor value) {
  batch[name] = std::move(value);
  layout.shared.insert(name);
}

absl::Status Parts::Stack() {
  for (const std::string& name : std::exchange(layout.shared, {})) {
    Tensor& tensor = batch.at(name);
    if (count <= 1 || tensor.shape().empty()) continue;
    ABSL_ASSIGN_OR_RETURN(tensor, WithRows(tensor, count * tensor.shape()[0]));
  }
  return absl::OkStatus();
}

absl::StatusOr<TensorMap> Parts::Example(int64_t rows) const {
  TensorMap example = batch;
  for (const std::string& name : InputsWithRows()) {
    ABSL_ASSIGN_OR_RETURN(example[name], WithRows(example[name], rows));
  }
  example.erase(kRealRows);
  example.erase(kHasRows);
  return example;
}

absl::StatusOr<Parts> CutIntoParts(const TensorMap& batch, RowLayout layout,
                                   const PartRule& rule) {
  const int64_t rows = layout.rows;
  Parts parts = {batch, std::move(layout)};
  if (rows == 0) return parts;
  const int64_t size =
      rule.rows.value_or(CeilDiv(rows, std::min(rule.count, rows)));
  parts.count = CeilDiv(rows, size);
  if (rows % size == 0) return parts;
  for (const std::string& name : parts.InputsWithRows()) {
    Tensor& tensor = parts.batch[name];
    const int64_t given = tensor.bytes();
    ABSL_ASSIGN_OR_RETURN(tensor, WithRows(tensor, parts.count * size));
    if (!rule.zeroed.contains(name) || !tensor.has_data()) continue;
    std::fill_n(static_cast<char*>(tensor.mutable_data()) + given,
                tensor.bytes() - given, 0);
  }
  Tensor& real = parts.batch[kRealRows];
  ABSL_ASSIGN_OR_RETURN(real,
                        Tensor::Zeros({DType::kBool, {parts.count * size}}));
  std::fill_n(real.mutable_values<bool>().begin(), rows, true);
  return parts;
}

absl::StatusOr<Parts> NoParts(const TensorMap& batch, RowLayout layout,
                              int64_t rows) {
  Parts parts = {batch, std::move(layout), 0};
  for (const std::string& name : parts.InputsWithRows()) {
    ABSL_ASSIGN_OR_RETURN(parts.batch[name], WithRows(batch.at(name), rows));
  }
  return parts;
}

}  // namespace benday
