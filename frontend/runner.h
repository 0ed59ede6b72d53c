// Runs a model as its file gives it.

#ifndef BENDAY_FRONTEND_RUNNER_H_
#define BENDAY_FRONTEND_RUNNER_H_

#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "core/base/status.h"
#include "core/base/tensor.h"
#include "core/model/model.h"
#include "core/plugin/registry.h"
#include "core/session/session.h"
#include "patterns/precision/precision.h"  // IWYU pragma: export

namespace benday {

inline constexpr char kDefaultDevice[] = "cpu";

// Thread-safe: calls take turns. Each new set of input shapes is compiled once.
class Runner {
 public:
  // Takes over the weights, and packs them for the device unless a copy of
  // `model` still shares them. The registry must outlive the runner.
  static absl::StatusOr<Runner> Create(const Registry& registry, Model model,
                                       SessionOptions options = {
                                           .device = kDefaultDevice});

  // Every output of the model. They belong to the caller. For those that are no
  // tensors, see ContainerName().
  absl::StatusOr<TensorMap> Run(const TensorMap& inputs) {
    return session_->Run(task_, inputs);
  }

  // As in Session.
  absl::StatusOr<MemoryPlan> Plan(const TensorMap& inputs) {
    return session_->Plan(task_, inputs);
  }
  absl::StatusOr<std::string> DumpIr(const TensorMap& inputs,
                                     std::string_view after_pass) {
    return session_->DumpIr(task_, inputs, after_pass);
  }

  // As in Session: where the time and the memory of a run go, as JSON.
  absl::StatusOr<std::string> Report(const TensorMap& inputs) {
    return session_->Report(task_, inputs);
  }

 private:
  Runner(std::unique_ptr<Session> session, Session::TaskId task)
      : session_(std::move(session)), task_(task) {}

  std::unique_ptr<Session> session_;
  Session::TaskId task_;
};

}  // namespace benday

#endif  // BENDAY_FRONTEND_RUNNER_H_
