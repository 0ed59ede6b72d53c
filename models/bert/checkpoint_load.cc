#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_join.h"
#include "core/session/checkpoint.h"
#include "models/bert/checkpoint.h"
#include "models/bert/checkpoint_names.h"
#include "models/hub/weight_files.h"

namespace benday::bert {
namespace {

// Tied tensors may be stored under either name, or both.
constexpr char kDecoderKey[] = "cls.predictions.decoder.weight";
constexpr char kDecoderBiasKey[] = "cls.predictions.decoder.bias";

std::string Listed(const std::vector<std::string>& items) {
  constexpr size_t kShown = 16;  // The weights of one layer.
  const size_t shown = std::min(items.size(), kShown);
  return absl::StrCat(absl::StrJoin(absl::MakeSpan(items).first(shown), ", "),
                      shown < items.size()
                          ? absl::StrCat(" and ", items.size() - shown, " more")
                          : "");
}

// The tensors of a checkpoint, and an account of what is asked of them.
class StoredWeights {
 public:
  absl::Status AddFile(const std::string& path) {
    ABSL_ASSIGN_OR_RETURN(Checkpoint file, ReadCheckpoint(path));
    releases_.push_back(file.release_pages);
    for (auto& [name, tensor] : file.tensors) {
      const std::string key = KeyOf(name);
      if (key == "embeddings.position_ids") continue;  // Just 0, 1, 2...
      const auto [entry, is_new] = entries_.insert({key, {name, tensor}});
      if (!is_new) {
        return Invalid("cannot load '", path, "': '", name, "' and '",
                       entry->second.name, "' are the same weight");
      }
      if (name.starts_with(kEncoderPrefix)) prefix_ = kEncoderPrefix;
    }
    return absl::OkStatus();
  }

  const Tensor* Find(const std::string& key) const {
    const auto found = entries_.find(key);
    return found == entries_.end() ? nullptr : &found->second.tensor;
  }

  // Makes one entry of the two names of a tied tensor. False if they differ.
  bool Tie(const std::string& key, const std::string& alias) {
    const auto other = entries_.find(alias);
    if (other == entries_.end()) return true;
    const Tensor& tensor =
        entries_.emplace(key, other->second).first->second.tensor;
    if (tensor != other->second.tensor) return false;
    entries_.erase(other);
    return true;
  }

  void SetAside(std::string key) { set_aside_.insert(std::move(key)); }

  // As a WeightSource. It goes on after a fault, so as to find them all.
  absl::StatusOr<std::optional<Tensor>> Take(const std::string& weight,
                                             const TensorType& type) {
    const std::optional<StoredAs> stored = FindStored(weight);
    if (!stored) {
      return Invalid("a Hugging Face checkpoint has nothing like the weight '",
                     weight, "', which this config asks for");
    }
    std::vector<Tensor> parts;
    for (const std::string& key : stored->keys) {
      if (const Tensor* part = TakePart(key, stored->PartShape(type.shape))) {
        parts.push_back(*part);
      }
    }
    if (!missing_.empty() || !misfits_.empty()) return Tensor::Zeros(type);
    if (parts.empty()) return std::nullopt;
    ABSL_ASSIGN_OR_RETURN(Tensor joined, stored->Join(parts, type.shape));
    for (const auto& release : releases_) release();
    return joined;
  }

  absl::Status Faults() const {
    std::vector<std::string> faults;
    if (!missing_.empty()) faults.push_back("it lacks " + Listed(missing_));
    if (!misfits_.empty()) {
      faults.push_back("weights do not fit the config: " + Listed(misfits_));
    }
    if (faults.empty()) return absl::OkStatus();
    return Invalid(absl::StrJoin(faults, "; and "));
  }

  const std::vector<std::string>& initialized() const { return initialized_; }

  std::vector<std::string> Unused() const {
    std::vector<std::string> names;
    for (const auto& [key, entry] : entries_) {
      if (!entry.used) names.push_back(entry.name);
    }
    return names;
  }

 private:
  struct Entry {
    std::string name;  // As the file spells it.
    Tensor tensor;
    bool used = false;
  };

  const Tensor* TakePart(const std::string& key, const Shape& shape) {
    const auto found = entries_.find(key);
    if (found == entries_.end() || set_aside_.contains(key)) {
      const std::string name = (TakesPrefix(key) ? prefix_ : "") + key;
      if (IsOfHead(key)) {
        initialized_.push_back(name);
      } else {
        missing_.push_back(absl::StrCat("'", name, "'"));
      }
      return nullptr;
    }
    Entry& entry = found->second;
    entry.used = true;
    const DType dtype = entry.tensor.dtype();
    // Any other type is a quantised weight, whose scale is kept elsewhere.
    if (!IsFloat(dtype)) {
      misfits_.push_back(absl::StrCat("'", entry.name, "' holds ",
                                      LongDTypeName(dtype), " (not floats of ",
                                      "16 bits or more)"));
    } else if (entry.tensor.shape() != shape) {
      misfits_.push_back(absl::StrCat("'", entry.name, "' has shape ",
                                      ShapeToString(entry.tensor.shape()),
                                      " (not ", ShapeToString(shape), ")"));
    }
    return &entry.tensor;
  }

  std::map<std::string, Entry> entries_;  // By key.
  std::set<std::string> set_aside_;
  std::string prefix_;
  std::vector<std::function<void()>> releases_;
  std::vector<std::string> initialized_;
  std::vector<std::string> missing_;
  std::vector<std::string> misfits_;
};

// The classes of the checkpoint's classifier of whole texts, if it has one.
std::optional<int64_t> CountClasses(const CheckpointConfig& read,
                                    const StoredWeights& weights) {
  const Tensor* matrix = weights.Find(kClassifierKey);
  // These two give the same name to a layer that means something else.
  if (matrix == nullptr || read.architecture == "BertForTokenClassification" ||
      read.architecture == "BertForMultipleChoice") {
    return std::nullopt;
  }
  if (!read.classes.empty()) return std::ssize(read.classes);
  return matrix->shape().empty() ? 1 : matrix->shape()[0];
}

}  // namespace

absl::StatusOr<LoadedModel> LoadCheckpoint(const std::string& folder,
                                           const Config& config,
                                           ModelOptions options,
                                           std::optional<int64_t> num_labels) {
  if (num_labels && options.task != Task::kClassification) {
    return Invalid("num_labels is for the task 'classification'");
  }
  ABSL_ASSIGN_OR_RETURN(const CheckpointConfig read,
                        ReadCheckpointConfig(folder));
  ABSL_ASSIGN_OR_RETURN(const std::vector<std::string> paths,
                        hub::FindWeightFiles(folder));
  StoredWeights weights;
  for (const std::string& path : paths) {
    ABSL_RETURN_IF_ERROR(weights.AddFile(path));
  }
  const std::string context = absl::StrCat("cannot load '", folder, "'");
  const bool tied = read.tied && weights.Tie(kWordTableKey, kDecoderKey) &&
                    weights.Tie(kPredictionBiasKey, kDecoderBiasKey);
  if (!tied && options.task == Task::kPretraining) {
    return Unsupported(context, " for pretraining: 'cls.predictions.decoder' ",
                       "is not tied to the word embeddings");
  }

  LoadedModel loaded;
  const std::optional<int64_t> classes = CountClasses(read, weights);
  options.num_labels = num_labels.value_or(classes.value_or(2));
  if (options.num_labels != classes) {
    weights.SetAside(kClassifierKey);
    weights.SetAside("classifier.bias");
  } else if (options.task == Task::kClassification) {
    loaded.classes = read.classes;
    if (options.loss && !read.problem.empty() &&
        read.problem != "single_label_classification") {
      return Unsupported(context, " with its own loss: its problem_type is '",
                         read.problem, "', and that loss is for one class in ",
                         "a row; give the trainer a loss instead");
    }
  }
  options.weights = std::bind_front(&StoredWeights::Take, &weights);
  absl::StatusOr<BuiltModel> built = BuildModel(config, options);
  ABSL_RETURN_IF_ERROR(InContext(context, weights.Faults()));
  ABSL_ASSIGN_OR_RETURN(loaded.built, std::move(built));
  loaded.initialized = weights.initialized();
  loaded.unused = weights.Unused();
  return loaded;
}

}  // namespace benday::bert
