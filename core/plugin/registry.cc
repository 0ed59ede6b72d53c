#include "core/plugin/registry.h"

#include <exception>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <shared_mutex>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_join.h"
#include "core/base/fork.h"
#include "core/plugin/internal/pass_order.h"

namespace benday {
namespace {

constexpr std::string_view kOp = "op";
constexpr std::string_view kPass = "pass";
constexpr std::string_view kOptions = "options";
constexpr std::string_view kSearch = "search";
constexpr std::string_view kSearchName = "memory_budget";
constexpr std::string_view kOptimizer = "optimizer";
constexpr std::string_view kSchedule = "schedule";
constexpr std::string_view kBackend = "backend";
constexpr std::string_view kCommunicator = "communicator";
constexpr std::string_view kKernel = "kernel";
constexpr std::string_view kEvaluator = "evaluator";
constexpr std::string_view kEvaluatorName = "constants";

std::string KernelName(std::string_view backend, std::string_view op) {
  return absl::StrCat(backend, "/", op);
}

absl::Status Require(bool complete, std::string_view kind,
                     std::string_view name) {
  if (complete && !name.empty()) return absl::OkStatus();
  return Invalid("the ", kind, " '", name, "' lacks a name or a function");
}

}  // namespace

struct Registry::Impl {
  struct Definition {
    std::shared_ptr<const void> def;  // Its kind decides the type.
    std::string plugin;
  };
  using Table = std::map<std::string, Definition, std::less<>>;

  template <typename Def>
  void Add(std::string_view kind, const std::string& name, Def def,
           const absl::Status& check) {
    const ForkDelay delay;
    const std::unique_lock lock(mutex);
    fault.Update(check);
    if (!check.ok()) return;
    Definition added = {std::make_shared<const Def>(std::move(def))};
    const auto [entry, is_new] = tables[kind].emplace(name, std::move(added));
    if (!is_new) {
      fault.Update(Invalid("it defines the ", kind, " '", name, "' twice"));
    } else if (kind == kOp) {
      ops[entry->first] = static_cast<const OpDef*>(entry->second.def.get());
    }
  }

  const void* Find(std::string_view kind, std::string_view name) const {
    const ForkDelay delay;
    const std::shared_lock lock(mutex);
    const auto table = tables.find(kind);
    if (table == tables.end()) return nullptr;
    const auto found = table->second.find(name);
    return found != table->second.end() ? found->second.def.get() : nullptr;
  }

  std::vector<std::string> Names(std::string_view kind) const {
    const ForkDelay delay;
    const std::shared_lock lock(mutex);
    std::vector<std::string> names;
    if (const auto table = tables.find(kind); table != tables.end()) {
      for (const auto& [name, unused] : table->second) names.push_back(name);
    }
    return names;
  }

  template <typename Def>
  absl::StatusOr<const Def*> Get(std::string_view kind,
                                 std::string_view name) const {
    if (const void* def = Find(kind, name)) return static_cast<const Def*>(def);
    const std::string choices = absl::StrJoin(Names(kind), ", ");
    return absl::NotFoundError(absl::StrCat(
        "there is no ", kind, " named '", name, "'; ",
        choices.empty() ? "no plugin provides one" : "choose from ", choices));
  }

  mutable std::shared_mutex mutex;
  std::map<std::string_view, Table> tables;  // By kind.
  std::set<std::string, std::less<>> plugins;
  absl::Status fault;

  // Those of all backends, in order. A later plugin may still bring one that
  // another names.
  std::vector<const PassDef*> passes;
  absl::Status passes_are_whole;

  // Every node that is built looks here.
  absl::flat_hash_map<std::string_view, const OpDef*> ops;
};

Registry::Registry() : impl_(std::make_unique<Impl>()) {}
Registry::~Registry() = default;

absl::Status Registry::AddPlugin(
    std::string_view plugin,
    const std::function<void(Registry&)>& add_definitions) {
  Registry pending;
  try {
    add_definitions(pending);
  } catch (const std::exception& error) {
    pending.impl_->fault = Invalid("it threw an exception: ", error.what());
  } catch (...) {
    pending.impl_->fault = Invalid("it threw an exception");
  }
  const std::string context = absl::StrCat("cannot load plugin '", plugin, "'");
  ABSL_RETURN_IF_ERROR(InContext(context, pending.impl_->fault));

  const ForkDelay delay;
  const std::unique_lock lock(impl_->mutex);
  for (auto& [kind, table] : pending.impl_->tables) {
    const Impl::Table& present = impl_->tables[kind];
    for (auto& [name, definition] : table) {
      definition.plugin = plugin;
      if (const auto taken = present.find(name); taken != present.end()) {
        return absl::AlreadyExistsError(absl::StrCat(
            context, ": the ", kind, " '", name, "' is already defined by '",
            taken->second.plugin, "'"));
      }
    }
  }
  if (pending.impl_->tables.contains(kPass)) {
    std::vector<const PassDef*> all;
    for (Impl* each : {impl_.get(), pending.impl_.get()}) {
      for (const auto& [name, definition] : each->tables[kPass]) {
        all.push_back(static_cast<const PassDef*>(definition.def.get()));
      }
    }
    auto sorted = SortPasses(std::move(all));
    ABSL_RETURN_IF_ERROR(InContext(context, sorted.status()));
    impl_->passes = *std::move(sorted);
    impl_->passes_are_whole = CheckConstraintsExist(impl_->passes);
  }
  for (auto& [kind, table] : pending.impl_->tables) {
    impl_->tables[kind].merge(table);
  }
  impl_->ops.merge(pending.impl_->ops);
  impl_->plugins.emplace(plugin);
  return absl::OkStatus();
}

bool Registry::HasPlugin(std::string_view plugin) const {
  const ForkDelay delay;
  const std::shared_lock lock(impl_->mutex);
  return impl_->plugins.contains(plugin);
}

void Registry::AddOp(OpDef def) {
  const std::string name = def.key;
  const absl::Status check = CheckDefinition(def);
  impl_->Add(kOp, name, std::move(def), check);
}

void Registry::AddPass(PassDef def) {
  const std::string name = def.name;
  const absl::Status check = Require(def.run != nullptr, kPass, name);
  impl_->Add(kPass, name, std::move(def), check);
}

void Registry::AddOptions(OptionsDef def) {
  const std::string name = def.name;
  const absl::Status check = Require(def.accept != nullptr, kOptions, name);
  impl_->Add(kOptions, name, std::move(def), check);
}

void Registry::AddBudgetSearch(BudgetSearch search) {
  const std::string name(kSearchName);
  const absl::Status check = Require(search != nullptr, kSearch, name);
  impl_->Add(kSearch, name, std::move(search), check);
}

void Registry::AddOptimizer(OptimizerDef def) {
  const std::string name = def.name;
  absl::Status check = Require(def.state && def.update, kOptimizer, name);
  if (!def.defaults.contains(kLearningRate)) {
    check.Update(Invalid("the optimizer '", name, "' has no default lr"));
  }
  impl_->Add(kOptimizer, name, std::move(def), check);
}

void Registry::AddSchedule(ScheduleDef def) {
  const std::string name = def.name;
  const absl::Status check = Require(def.rate != nullptr, kSchedule, name);
  impl_->Add(kSchedule, name, std::move(def), check);
}

void Registry::AddBackend(BackendDef def) {
  const std::string name = def.name;
  absl::Status check = Require(def.create != nullptr, kBackend, name);
  if (name.find(':') != std::string::npos) {
    check.Update(Invalid("the backend '", name,
                         "' has a colon in its name, which starts a variant"));
  }
  impl_->Add(kBackend, name, std::move(def), check);
}

void Registry::AddCommunicator(CommunicatorDef def) {
  const std::string name = def.name;
  const absl::Status check =
      Require(def.create != nullptr, kCommunicator, name);
  impl_->Add(kCommunicator, name, std::move(def), check);
}

void Registry::AddKernel(KernelDef def) {
  const std::string name = KernelName(def.backend, def.op);
  const absl::Status check = Require(
      def.prepare && !def.backend.empty() && !def.op.empty(), kKernel, name);
  impl_->Add(kKernel, name, std::move(def), check);
}

void Registry::AddEvaluator(Evaluator evaluator) {
  const std::string name(kEvaluatorName);
  const absl::Status check = Require(evaluator != nullptr, kEvaluator, name);
  impl_->Add(kEvaluator, name, std::move(evaluator), check);
}

const OpDef* Registry::FindOp(std::string_view key) const {
  const ForkDelay delay;
  const std::shared_lock lock(impl_->mutex);
  const auto found = impl_->ops.find(key);
  return found != impl_->ops.end() ? found->second : nullptr;
}

const KernelDef* Registry::FindKernel(std::string_view backend,
                                      std::string_view op) const {
  return static_cast<const KernelDef*>(
      impl_->Find(kKernel, KernelName(backend, op)));
}

const Evaluator* Registry::FindEvaluator() const {
  return static_cast<const Evaluator*>(impl_->Find(kEvaluator, kEvaluatorName));
}

const BudgetSearch* Registry::FindBudgetSearch() const {
  return static_cast<const BudgetSearch*>(impl_->Find(kSearch, kSearchName));
}

absl::StatusOr<const OptionsDef*> Registry::GetOptions(
    std::string_view name) const {
  return impl_->Get<OptionsDef>(kOptions, name);
}

absl::StatusOr<const OptimizerDef*> Registry::GetOptimizer(
    std::string_view name) const {
  return impl_->Get<OptimizerDef>(kOptimizer, name);
}

absl::StatusOr<const ScheduleDef*> Registry::GetSchedule(
    std::string_view name) const {
  return impl_->Get<ScheduleDef>(kSchedule, name);
}

absl::StatusOr<const BackendDef*> Registry::GetBackend(
    std::string_view name) const {
  return impl_->Get<BackendDef>(kBackend, name);
}

absl::StatusOr<const PassDef*> Registry::GetPass(std::string_view name) const {
  return impl_->Get<PassDef>(kPass, name);
}

absl::StatusOr<const CommunicatorDef*> Registry::GetCommunicator(
    std::string_view name) const {
  return impl_->Get<CommunicatorDef>(kCommunicator, name);
}

absl::StatusOr<std::vector<const PassDef*>> Registry::Passes(
    std::string_view backend) const {
  const ForkDelay delay;
  const std::shared_lock lock(impl_->mutex);
  ABSL_RETURN_IF_ERROR(impl_->passes_are_whole);
  std::vector<const PassDef*> passes = impl_->passes;
  std::erase_if(passes, [&](const PassDef* pass) {
    return !pass->backend.empty() && pass->backend != backend;
  });
  return passes;
}

std::vector<Registry::Entry> Registry::Entries() const {
  const ForkDelay delay;
  const std::shared_lock lock(impl_->mutex);
  std::vector<Entry> entries;
  for (const auto& [kind, table] : impl_->tables) {
    for (const auto& [name, definition] : table) {
      entries.push_back({std::string(kind), name, definition.plugin});
    }
  }
  return entries;
}

}  // namespace benday
