#include "core/session/internal/count_extents.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "core/ir/builder.h"

namespace benday {

Ints CountExtents(const Registry& registry, const Graph& counter,
                  const TensorMap& inputs, int64_t parts) {
  std::vector<Tensor> wholes;
  for (const Value parameter : counter.parameters()) {
    const auto given = inputs.find(parameter.name());
    if (given == inputs.end() || !given->second.has_data()) return {};
    absl::StatusOr<Tensor> whole = given->second.Cast(parameter.dtype());
    if (!whole.ok()) return {};
    wholes.push_back(*std::move(whole));
  }
  Ints extents(counter.results().size());
  for (int64_t part = 0; part < parts; ++part) {
    Graph scratch;
    Builder b(registry, scratch);
    Values arguments;
    for (const Value parameter : counter.parameters()) {
      const Tensor& whole = wholes[parameter.index()];
      const TensorType& type = parameter.type();
      const bool is_shared = whole.shape().empty();
      if (whole.bytes() != type.bytes() * (is_shared ? 1 : parts)) return {};
      arguments.push_back(b.Constant(
          Tensor::Borrow(type, static_cast<const std::byte*>(whole.data()) +
                                   (is_shared ? 0 : part * type.bytes()))));
    }
    const Values counts = b.Inline(counter, arguments);
    for (size_t i = 0; i < extents.size(); ++i) {
      const std::optional<Tensor> count = b.EvaluateIfConstant(counts.Get(i));
      if (!count || count->size() != 1) return {};
      extents[i] = std::max(extents[i], count->ToInts()[0]);
    }
  }
  return extents;
}

}  // namespace benday
