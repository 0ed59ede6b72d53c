// The members of TrainerImpl that write and read files.

#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "core/model/onnx_file.h"
#include "frontend/checkpoints/earlier_weights.h"
#include "frontend/trainer/non_finite.h"
#include "frontend/trainer/trainer_impl.h"

namespace benday {
namespace {

// What a file takes beside its names and elements.
constexpr int64_t kBytesOfHeader = 4096;
constexpr int64_t kBytesOfEntry = 128;

int64_t BytesOf(const ModelGraph& graph) {
  int64_t bytes = kBytesOfEntry * std::ssize(graph.value_infos);
  for (const Initializer& stored : graph.initializers) {
    bytes += stored.tensor.bytes() + std::ssize(stored.name) + kBytesOfEntry;
  }
  for (const ModelNode& node : graph.nodes) {
    bytes += std::ssize(node.name) + std::ssize(node.unread) + kBytesOfEntry;
    for (const std::string& name : node.inputs) bytes += std::ssize(name);
    for (const std::string& name : node.outputs) bytes += std::ssize(name);
    for (const auto& [name, value] : node.attrs) {
      if (const Tensor* tensor = node.attrs.GetTensor(name))
        bytes += tensor->bytes();
    }
    for (const ModelGraph* inner : node.Subgraphs()) bytes += BytesOf(*inner);
  }
  return bytes;
}

}  // namespace

absl::Status TrainerImpl::Export(const std::string& path,
                                 const Metadata& metadata) const {
  if (!writes()) return absl::OkStatus();
  const std::scoped_lock lock(mutex_);
  ABSL_ASSIGN_OR_RETURN(Model model, setup_->Exported(steps_));
  for (const auto& [key, value] : metadata) model.metadata[key] = value;
  return WriteOnnx(model, path);
}

absl::Status TrainerImpl::SaveAdapter(const std::string& folder) const {
  const std::scoped_lock lock(mutex_);
  if (!setup_->adaptation)
    return Invalid(
        "there is no adapter to save, since the trainer has no LoRA");
  if (!writes()) return absl::OkStatus();
  return setup_->adaptation->Save(folder, TrainedNames(setup_->choices),
                                  setup_->Reader(steps_));
}

int64_t TrainerImpl::ExportBytes() const {
  const std::scoped_lock lock(mutex_);
  return BytesOf(setup_->exported.graph) + kBytesOfHeader +
         (setup_->adaptation ? setup_->adaptation->MergedBytes() : 0);
}

int64_t TrainerImpl::CheckpointBytes() const {
  const std::scoped_lock lock(mutex_);
  int64_t bytes = kBytesOfHeader;
  for (const auto& [name, type] : setup_->StateTypes()) {
    bytes += type.bytes() + std::ssize(name) + kBytesOfEntry;
  }
  return bytes;
}

absl::Status TrainerImpl::Save(const std::string& path,
                               const Metadata& notes) const {
  if (!writes() && !strategy_.optimizer_state.sharded) return absl::OkStatus();
  const std::scoped_lock lock(mutex_);
  TensorMap variables = setup_->StateTypes();
  for (auto& [name, value] : variables) {
    ABSL_ASSIGN_OR_RETURN(Tensor whole, setup_->session->ReadVariable(name));
    if (writes()) value = std::move(whole);
  }
  if (!writes()) return absl::OkStatus();
  for (const auto& [name, value] : variables) {
    ABSL_RETURN_IF_ERROR(CheckFiniteToWrite(name, value, steps_));
  }
  ABSL_ASSIGN_OR_RETURN(TrainerIdentity identity, setup_->Identity());
  const LearningRates& rates = *setup_->rates;
  return WriteState({.identity = std::move(identity),
                     .has_earlier_weights = setup_->has_stored_weights,
                     .variables = std::move(variables),
                     .schedule = rates.schedule(),
                     .own_rates = rates.own(),
                     .base_rate = rates.base(),
                     .notes = notes},
                    path);
}

absl::Status TrainerImpl::Restore(
    const std::string& path,
    const std::function<absl::Status(Metadata notes)>& accept) {
  const std::scoped_lock lock(mutex_);
  return Together([&] { return RestoreFrom(path, accept); });
}

// Null if the checkpoint is to be held against the present weights.
absl::StatusOr<std::unique_ptr<Setup>> TrainerImpl::Migrate(
    const SavedState& state) {
  std::vector<std::string> names;
  ABSL_ASSIGN_OR_RETURN(const TrainerIdentity identity, setup_->Identity());
  if (state.has_earlier_weights && state.identity != identity) {
    for (const auto& [name, value] : state.variables) names.push_back(name);
  }
  if (ranks_ != nullptr) {
    const std::string separator(1, '\0');
    ABSL_ASSIGN_OR_RETURN(
        const std::vector<std::string> lists,
        ranks_->Gather("restoring", absl::StrJoin(names, separator)));
    names = absl::StrSplit(lists[0], separator, absl::SkipEmpty());
  }
  if (names.empty() || source_ == nullptr || options_.lora) return nullptr;
  ABSL_ASSIGN_OR_RETURN(
      std::unique_ptr<Setup> setup,
      EarlierSetup(registry_, *source_, *setup_, options_, names));
  if (setup == nullptr) return setup;
  ABSL_RETURN_IF_ERROR(TrainingTask(*setup, setup->models->training(),
                                    strategy_.parts(), /*updates=*/true)
                           .status());
  return setup;
}

absl::Status TrainerImpl::RestoreFrom(
    const std::string& path,
    const std::function<absl::Status(Metadata notes)>& accept) {
  const std::string context = absl::StrCat("cannot restore '", path, "'");
  SavedState state;
  if (writes()) {
    ABSL_ASSIGN_OR_RETURN(state, ReadState(path));
  }
  absl::StatusOr<std::unique_ptr<Setup>> migrated = Migrate(state);
  ABSL_RETURN_IF_ERROR(InContext(context, migrated.status()));
  Setup& setup = *migrated != nullptr ? **migrated : *setup_;
  const TensorMap types = setup.StateTypes();
  if (writes()) {
    ABSL_ASSIGN_OR_RETURN(const TrainerIdentity identity, setup.Identity());
    ABSL_RETURN_IF_ERROR(InContext(context, CheckFits(state, identity, types)));
  }
  if (ranks_ != nullptr) ABSL_RETURN_IF_ERROR(ShareSummary(state));
  const auto read = [&](const std::string& name) -> absl::StatusOr<Tensor> {
    const Tensor& value = (writes() ? state.variables : types).at(name);
    return ranks_ != nullptr ? FromFirstRank(value) : value;
  };
  if (accept) ABSL_RETURN_IF_ERROR(InContext(context, accept(state.notes)));
  ABSL_ASSIGN_OR_RETURN(const Tensor step, read(kStepVariable));
  ABSL_ASSIGN_OR_RETURN(const Tensor seed, read(kSeedVariable));
  const int64_t steps = step.ToInts()[0];
  if (steps < 0 || steps == std::numeric_limits<int64_t>::max() ||
      state.own_rates.size() != setup.training.groups.size()) {
    return Invalid(context, ": it contradicts itself");
  }
  ABSL_ASSIGN_OR_RETURN(
      *setup.rates,
      LearningRates::Create(registry_, state.schedule,
                            std::move(state.own_rates), state.base_rate));
  if (*migrated != nullptr) {
    setup_ = *std::move(migrated);
    outputs_ = setup_->exported.graph.outputs;
  }
  source_ = nullptr;
  for (const auto& [name, type] : types) {
    ABSL_ASSIGN_OR_RETURN(const Tensor value, read(name));
    ABSL_RETURN_IF_ERROR(setup_->session->WriteVariable(name, value));
    if (writes()) state.release_pages();
  }
  steps_ = steps;
  seed_ = seed.ToInts()[0];
  soundness_ = absl::OkStatus();
  written_rates_.clear();
  ABSL_RETURN_IF_ERROR(WriteRates());
  return ranks_ != nullptr ? ranks_->Agree("the end of restoring")
                           : absl::OkStatus();
}

}  // namespace benday
