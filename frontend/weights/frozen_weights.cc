#include "frontend/weights/frozen_weights.h"

#include <cstdint>
#include <set>
#include <string>
#include <utility>

namespace benday {

std::set<std::string> LargeInitializers(const ModelGraph& graph) {
  constexpr int64_t kFewestElements = 1 << 16;
  // Only a variable has several narrow elements in a byte.
  constexpr int64_t kFewestNarrow = 1 << 10;
  std::set<std::string> names;
  for (const Initializer& stored : graph.initializers) {
    const int64_t fewest =
        BitWidth(stored.tensor.dtype()) < 8 ? kFewestNarrow : kFewestElements;
    if (stored.tensor.size() >= fewest && stored.tensor.has_data() &&
        stored.tensor.dtype() != DType::kString) {
      names.insert(stored.name);
    }
  }
  return names;
}

absl::Status AddFrozen(Session& session, const std::string& name,
                       Tensor value) {
  ABSL_ASSIGN_OR_RETURN(value, value.Packed());
  return session.AddVariable(name, std::move(value), VariableKind::kFrozen);
}

absl::Status MoveLargeInitializers(ModelGraph& graph, Session& session) {
  const std::set<std::string> large = LargeInitializers(graph);
  for (Initializer& stored : graph.initializers) {
    if (!large.contains(stored.name)) continue;
    ABSL_RETURN_IF_ERROR(
        AddFrozen(session, stored.name,
                  std::exchange(stored.tensor,
                                Tensor::Placeholder(stored.tensor.type()))));
  }
  return absl::OkStatus();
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
    ABSL_ASSIGN_OR_RETURN(stored.tensor, value.Unpacked(stored.tensor.type()));
  }
  return absl::OkStatus();
}

}  // namespace benday
