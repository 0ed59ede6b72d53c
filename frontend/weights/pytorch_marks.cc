#include "frontend/weights/pytorch_marks.h"

#include <cstddef>
#include <string>
#include <string_view>
#include <utility>

#include "frontend/model_queries.h"
#include "frontend/weights/initializer_traits.h"

namespace benday {

// The newer exporter's signature of the graph, in its metadata, has lines such
// as "p_fc_weight: PARAMETER target='fc.weight'".
PyTorchMarks::PyTorchMarks(const ModelGraph& graph)
    : is_export_(IsOneOf(graph.name,
                         {"main_graph", "torch_jit", "torch-jit-export"})) {
  const std::string_view text = graph.unread;
  for (const auto& [prefix, mark] :
       {std::pair<std::string_view, Mark>(": PARAMETER target='",
                                          Mark::kParameter),
        {": BUFFER target='", Mark::kBuffer},
        {": CONSTANT_TENSOR target='", Mark::kBuffer}}) {
    for (size_t at = text.find(prefix); at != std::string_view::npos;
         at = text.find(prefix, at)) {
      at += prefix.size();
      recorded_.emplace(text.substr(at, text.find('\'', at) - at), mark);
    }
  }
}

PyTorchMarks::Mark PyTorchMarks::Of(const std::string& initializer) const {
  if (const auto found = recorded_.find(initializer);
      found != recorded_.end()) {
    return found->second;
  }
  const bool is_named = !IsMadeUp(initializer) && !initializer.starts_with('/');
  return is_export_ && recorded_.empty() && is_named ? Mark::kEither
                                                     : Mark::kNone;
}

}  // namespace benday
