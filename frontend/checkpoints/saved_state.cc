#include "frontend/checkpoints/saved_state.h"

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "absl/crc/crc32c.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "core/model/function_defaults.h"
#include "core/session/checkpoint.h"
#include "frontend/checkpoints/settings.h"
#include "frontend/model_queries.h"
#include "frontend/rows/parts.h"
#include "ops/losses/vocabulary.h"

namespace benday {
namespace {

constexpr char kVersion[] = "1";
constexpr char kChoice[] = "2";  // Of the rules that choose the weights.

// Metadata.
constexpr char kVersionKey[] = "benday.version";
constexpr char kChecksumKey[] = "benday.checksum";
constexpr char kModelKey[] = "benday.model";
constexpr char kOptimizerKey[] = "benday.optimizer";
constexpr char kGroupsKey[] = "benday.groups";
constexpr char kScheduleKey[] = "benday.schedule";
constexpr char kBaseRateKey[] = "benday.base_rate";
constexpr char kChoiceKey[] = "benday.choice";
constexpr char kNotePrefix[] = "note.";

// Tensors besides the variables.
constexpr char kSchedulePrefix[] = "benday/schedule/";
constexpr char kOwnRates[] = "benday/own_rates";

class Digest {
 public:
  void Add(std::string_view bytes) {
    crc_ = absl::ExtendCrc32c(crc_, bytes);
    crc_ = absl::ExtendCrc32cByZeroes(crc_, 1);  // Keeps the parts apart.
  }

  void Add(std::string_view name, const Tensor& tensor) {
    Add(name);
    Add(tensor.type().ToString());
    if (tensor.has_data() && tensor.dtype() == DType::kString) {
      for (int64_t i = 0; i < tensor.size(); ++i) Add(tensor.StringAt(i));
    } else if (tensor.has_data() && tensor.size() > 0) {
      Add({static_cast<const char*>(tensor.data()),
           static_cast<size_t>(tensor.bytes())});
    }
  }

  std::string ToString() const {
    return absl::StrCat(
        absl::Hex(static_cast<uint32_t>(crc_), absl::kZeroPad8));
  }

 private:
  absl::crc32c_t crc_{0};
};

void AddGraph(const ModelGraph& graph, Digest& digest);

void AddAttribute(std::string_view name, const Attribute& attribute,
                  Digest& digest) {
  const auto add = [&]<typename T>(const T& value) {
    if constexpr (std::is_same_v<T, Tensor>) {
      digest.Add(name, value);
    } else if constexpr (std::is_same_v<T, std::shared_ptr<const ModelGraph>>) {
      AddGraph(*value, digest);
    } else if constexpr (std::is_arithmetic_v<T>) {
      digest.Add(name, Tensor::Of<T>({}, {value}));
    } else if constexpr (std::is_same_v<T, std::string>) {
      digest.Add(absl::StrCat(name, "=", value));
    } else if constexpr (std::is_same_v<T, std::vector<std::string>>) {
      digest.Add(absl::StrCat(name, "=", absl::StrJoin(value, ",")));
    } else {
      digest.Add(
          name, Tensor::Of<typename T::value_type>({std::ssize(value)}, value));
    }
  };
  std::visit(add, attribute);
}

// Leaves out what a stock loss adds, so that its form may change without
// turning away the checkpoints that exist. For their sake too, the defaults of
// functions have a digest of their own.
void AddGraph(const ModelGraph& graph, Digest& digest) {
  for (const ModelNode& node : graph.nodes) {
    if (node.domain == loss_op::kDomain) continue;
    digest.Add(node.OpKey());
    for (const std::string& input : node.inputs) digest.Add(input);
    for (const auto& [name, value] : node.attrs) {
      if (!IsFunctionDefault(node, name)) AddAttribute(name, value, digest);
    }
  }
  for (const Initializer& initializer : graph.initializers) {
    if (initializer.name != kRealRows && initializer.name != kHasRows)
      digest.Add(initializer.name, initializer.tensor);
  }
}

// Empty if there are none.
std::string DigestOfFunctionDefaults(const ModelGraph& graph) {
  std::optional<Digest> digest;
  for (const ModelNode* node : AllNodes(graph)) {
    for (const auto& [name, value] : node->attrs) {
      if (!IsFunctionDefault(*node, name)) continue;
      AddAttribute(name, value, digest ? *digest : digest.emplace());
    }
  }
  return digest ? absl::StrCat("+", digest->ToString()) : "";
}

std::string Checksum(const Checkpoint& checkpoint) {
  Digest digest;
  for (const auto& [name, tensor] : checkpoint.tensors) {
    digest.Add(name, tensor);
    checkpoint.release_pages();
  }
  for (const auto& [key, value] : checkpoint.metadata) {
    if (key == kChecksumKey) continue;
    digest.Add(key);
    digest.Add(value);
  }
  return digest.ToString();
}

absl::Status CheckIntact(const Checkpoint& file) {
  const auto version = file.metadata.find(kVersionKey);
  if (version == file.metadata.end()) {
    return Invalid("it is not a checkpoint that Benday saved");
  }
  if (version->second != kVersion) {
    return Unsupported("it has format version ", version->second,
                       ", and this Benday reads version ", kVersion);
  }
  const auto checksum = file.metadata.find(kChecksumKey);
  if (checksum == file.metadata.end() || checksum->second != Checksum(file)) {
    return Invalid("it is damaged: its checksum is wrong");
  }
  return absl::OkStatus();
}

SavedState Unpack(Checkpoint file) {
  SavedState state = {.release_pages = file.release_pages};
  state.identity = {file.metadata[kModelKey], file.metadata[kOptimizerKey],
                    file.metadata[kGroupsKey]};
  state.has_earlier_weights = file.metadata[kChoiceKey] != kChoice;
  if (double rate = 0; absl::SimpleAtod(file.metadata[kBaseRateKey], &rate)) {
    state.base_rate = rate;
  }
  state.schedule.name = file.metadata[kScheduleKey];
  for (const auto& [key, value] : file.metadata) {
    std::string_view note = key;
    if (absl::ConsumePrefix(&note, kNotePrefix)) {
      state.notes.emplace(note, value);
    }
  }
  for (auto& [name, tensor] : file.tensors) {
    std::string_view key = name;
    if (name == kOwnRates) {
      state.own_rates = tensor.ToDoubles();
    } else if (tensor.size() == 1 &&
               absl::ConsumePrefix(&key, kSchedulePrefix)) {
      state.schedule.values.emplace(key, tensor.DoubleAt(0));
    } else {
      state.variables.emplace(name, std::move(tensor));
    }
  }
  return state;
}

}  // namespace

absl::Status CheckFits(const SavedState& state, const TrainerIdentity& identity,
                       const TensorMap& types) {
  if (state.identity.optimizer != identity.optimizer) {
    return Invalid("it is from another optimizer: ", state.identity.optimizer,
                   ", not ", identity.optimizer);
  }
  if (state.identity.groups != identity.groups) {
    return Invalid("it is from another model, or from a run that trained or ",
                   "overrode other weights");
  }
  // The first release read no defaults of functions.
  const bool fits_without_defaults =
      state.has_earlier_weights &&
      identity.model.starts_with(state.identity.model + "+");
  if (state.identity.model != identity.model && !fits_without_defaults) {
    return Invalid(
        "it is from another model: the graph or its constants differ");
  }
  for (const auto& [name, expected] : types) {
    const auto saved = state.variables.find(name);
    if (saved == state.variables.end() ||
        saved->second.type() != expected.type()) {
      return Invalid("it is from an optimizer with other settings: it has no ",
                     expected.type().ToString(), " '", name, "'");
    }
  }
  for (const auto& [name, tensor] : state.variables) {
    if (!types.contains(name)) {
      return Invalid("it is from an optimizer with other settings: this one ",
                     "keeps no '", name, "'");
    }
  }
  return absl::OkStatus();
}

TrainerIdentity Identify(const ModelGraph& graph, const Training& training) {
  Digest model;
  AddGraph(graph, model);
  Digest groups;
  for (const WeightGroup& group : training.groups) {
    for (const std::string& weight : group.weights) groups.Add(weight);
    groups.Add("");
  }
  return {model.ToString() + DigestOfFunctionDefaults(graph),
          training.optimizer, groups.ToString()};
}

std::string DigestOf(const TensorMap& tensors) {
  Digest digest;
  for (const auto& [name, tensor] : tensors) digest.Add(name, tensor);
  return digest.ToString();
}

absl::Status WriteState(const SavedState& state, const std::string& path) {
  Checkpoint file = {state.variables,
                     {{kVersionKey, kVersion},
                      {kModelKey, state.identity.model},
                      {kOptimizerKey, state.identity.optimizer},
                      {kGroupsKey, state.identity.groups},
                      {kScheduleKey, state.schedule.name}}};
  if (!state.has_earlier_weights) file.metadata[kChoiceKey] = kChoice;
  if (state.base_rate) file.metadata[kBaseRateKey] = Exact(state.base_rate);
  for (const auto& [key, value] : state.notes) {
    file.metadata[kNotePrefix + key] = value;
  }
  for (const auto& [name, value] : state.schedule.values) {
    file.tensors[kSchedulePrefix + name] = Tensor::Scalar(DType::kF64, value);
  }
  file.tensors[kOwnRates] =
      Tensor::Of<double>({std::ssize(state.own_rates)}, state.own_rates);
  file.metadata[kChecksumKey] = Checksum(file);
  return WriteCheckpoint(file, path);
}

absl::StatusOr<SavedState> ReadState(const std::string& path) {
  ABSL_ASSIGN_OR_RETURN(Checkpoint file, ReadCheckpoint(path));
  ABSL_RETURN_IF_ERROR(InContext(absl::StrCat("cannot restore '", path, "'"),
                                 CheckIntact(file)));
  return Unpack(std::move(file));
}

}  // namespace benday
