// Everything that plugins provide, by name. The core itself names none of it.

#ifndef BENDAY_CORE_PLUGIN_REGISTRY_H_
#define BENDAY_CORE_PLUGIN_REGISTRY_H_

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/status.h"
#include "core/ir/op.h"
#include "core/plugin/backend.h"
#include "core/plugin/optimizer.h"
#include "core/plugin/pass.h"

namespace benday {

// Thread-safe. Definitions never move or change once they have been added.
class Registry {
 public:
  struct Entry {
    // "op", "pass", "options", "optimizer", "schedule", "backend", "kernel",
    // "evaluator", "search" or "communicator".
    std::string kind;
    std::string name;  // "BACKEND/OP" for a kernel.
    std::string plugin;
  };

  Registry();
  ~Registry();

  // Adds all that `add_definitions` adds to the registry that it is given or,
  // if any of that is malformed, has a name that is taken or leaves the passes
  // without an order, nothing.
  absl::Status AddPlugin(std::string_view plugin,
                         const std::function<void(Registry&)>& add_definitions);
  bool HasPlugin(std::string_view plugin) const;

  // For a plugin to call. A fault shows in the result of AddPlugin().
  void AddOp(OpDef def);
  void AddPass(PassDef def);
  void AddOptions(OptionsDef def);
  void AddOptimizer(OptimizerDef def);
  void AddSchedule(ScheduleDef def);
  void AddBackend(BackendDef def);
  void AddCommunicator(CommunicatorDef def);
  void AddKernel(KernelDef def);
  void AddEvaluator(Evaluator evaluator);
  void AddBudgetSearch(BudgetSearch search);

  // Null if there is none.
  const OpDef* FindOp(std::string_view key) const;
  const KernelDef* FindKernel(std::string_view backend,
                              std::string_view op) const;
  const Evaluator* FindEvaluator() const;
  const BudgetSearch* FindBudgetSearch() const;

  // The error lists the names that exist.
  absl::StatusOr<const OptimizerDef*> GetOptimizer(std::string_view name) const;
  absl::StatusOr<const ScheduleDef*> GetSchedule(std::string_view name) const;
  absl::StatusOr<const BackendDef*> GetBackend(std::string_view name) const;
  absl::StatusOr<const PassDef*> GetPass(std::string_view name) const;
  absl::StatusOr<const OptionsDef*> GetOptions(std::string_view name) const;
  absl::StatusOr<const CommunicatorDef*> GetCommunicator(
      std::string_view name) const;

  // The passes that run for a backend, in the order in which they do.
  absl::StatusOr<std::vector<const PassDef*>> Passes(
      std::string_view backend) const;

  // Sorted by kind, and then by name.
  std::vector<Entry> Entries() const;

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace benday

#endif  // BENDAY_CORE_PLUGIN_REGISTRY_H_
