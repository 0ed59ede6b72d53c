#include "frontend/weights/frozen_weights.h"

#include <cstdint>
#include <set>
#include <string>
#include <utility>

namespace benday {
namespace {

// In memory, each 4-bit element of a tensor has a byte.
absl::StatusOr<Tensor> Paired(const Tensor& nibbles) {
  ABSL_ASSIGN_OR_RETURN(
      Tensor pairs, Tensor::Zeros({DType::kU8, {(nibbles.size() + 1) / 2}}));
  const auto from = nibbles.values<uint8_t>();
  const auto to = pairs.mutable_values<uint8_t>();
  for (size_t i = 0; i < from.size(); ++i)
    to[i / 2] |= (from[i] & 0xF) << (i % 2 * 4);
  return pairs;
}

absl::StatusOr<Tensor> Unpaired(const Tensor& pairs, const TensorType& type) {
  ABSL_ASSIGN_OR_RETURN(Tensor nibbles, Tensor::Zeros(type));
  const auto from = pairs.values<uint8_t>();
  const auto to = nibbles.mutable_values<uint8_t>();
  for (size_t i = 0; i < to.size(); ++i)
    to[i] = (from[i / 2] >> (i % 2 * 4)) & 0xF;
  return nibbles;
}

}  // namespace

std::set<std::string> LargeInitializers(const ModelGraph& graph) {
  constexpr int64_t kFewestElements = 1 << 16;
  std::set<std::string> names;
  for (const Initializer& stored : graph.initializers) {
    if (stored.tensor.size() >= kFewestElements && stored.tensor.has_data())
      names.insert(stored.name);
  }
  return names;
}

absl::Status AddFrozen(Session& session, const std::string& name,
                       Tensor value) {
  if (IsFourBit(value.dtype())) {
    ABSL_ASSIGN_OR_RETURN(value, Paired(value));
  }
  return session.AddVariable(name, std::move(value), VariableKind::kFrozen);
}

absl::Status FillFrozen(const Session& session, ModelGraph& graph) {
  const Variables variables = session.variables();
  for (Initializer& stored : graph.initializers) {
    const auto found = variables.find(stored.name);
    if (stored.tensor.has_data() || found == variables.end() ||
        found->second.info.kind != VariableKind::kFrozen)
      continue;
    ABSL_ASSIGN_OR_RETURN(const Tensor value,
                          session.ReadVariable(stored.name));
    ABSL_ASSIGN_OR_RETURN(stored.tensor,
                          IsFourBit(stored.tensor.dtype())
                              ? Unpaired(value, stored.tensor.type())
                              : value);
  }
  return absl::OkStatus();
}

}  // namespace benday
