#include "frontend/runner.h"

#include <memory>
#include <set>
#include <string>
#include <utility>

#include "frontend/model_queries.h"
#include "frontend/weights/frozen_weights.h"

namespace benday {

absl::StatusOr<Runner> Runner::Create(const Registry& registry, Model model,
                                      SessionOptions options) {
  ABSL_ASSIGN_OR_RETURN(std::unique_ptr<Session> session,
                        Session::Create(registry, std::move(options)));
  const std::set<std::string> frozen = LargeInitializers(model.graph);
  for (auto& [name, tensor, unread] : model.graph.initializers) {
    if (!frozen.contains(name)) continue;
    ABSL_RETURN_IF_ERROR(
        AddFrozen(*session, name,
                  std::exchange(tensor, Tensor::Placeholder(tensor.type()))));
  }
  Task task = {.outputs = NamesOf(model.graph.outputs)};
  task.model = std::make_shared<const Model>(std::move(model));
  ABSL_ASSIGN_OR_RETURN(Session::TaskId id, session->AddTask(std::move(task)));
  return Runner(std::move(session), id);
}

}  // namespace benday
