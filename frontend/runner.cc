#include "frontend/runner.h"

#include <memory>
#include <utility>

#include "frontend/model_queries.h"
#include "frontend/weights/frozen_weights.h"

namespace benday {

absl::StatusOr<Runner> Runner::Create(const Registry& registry, Model model,
                                      SessionOptions options) {
  ABSL_ASSIGN_OR_RETURN(std::unique_ptr<Session> session,
                        Session::Create(registry, std::move(options)));
  ABSL_RETURN_IF_ERROR(MoveLargeInitializers(model.graph, *session));
  Task task = {.outputs = NamesOf(model.graph.outputs)};
  task.model = std::make_shared<const Model>(std::move(model));
  ABSL_ASSIGN_OR_RETURN(Session::TaskId id, session->AddTask(std::move(task)));
  return Runner(std::move(session), id);
}

}  // namespace benday
