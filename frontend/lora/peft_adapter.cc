#include "frontend/lora/peft_adapter.h"

#include <cmath>
#include <cstddef>
#include <filesystem>
#include <set>
#include <string>
#include <string_view>
#include <system_error>

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "core/base/file.h"
#include "core/session/checkpoint.h"
#include "models/hub/json_file.h"
#include "re2/re2.h"

namespace benday {
namespace {

using hub::Find;
using hub::Json;
using hub::Read;

constexpr char kConfigFile[] = "adapter_config.json";
constexpr char kWeightsFile[] = "adapter_model.safetensors";
constexpr std::string_view kPrefix = "base_model.model.";
constexpr std::string_view kWeightSuffix = ".weight";

bool IsSet(const Json* entry) {
  return entry != nullptr && *entry != false && !entry->empty();
}

absl::Status RefuseVariants(const Json& config) {
  std::string type;
  ABSL_RETURN_IF_ERROR(Read(config, "peft_type", type));
  if (type != "LORA")
    return Unsupported("its peft_type is '", type,
                       "', and only 'LORA' is supported");
  for (const char* key :
       {"alora_invocation_tokens", "arrow_config", "layer_replication",
        "lora_bias", "target_parameters", "trainable_token_indices",
        "use_bdlora", "use_dora", "use_qalora"}) {
    if (IsSet(Find(config, key)))
      return Unsupported("it has ", key, ", which is not supported");
  }
  if (const Json* bias = Find(config, "bias");
      bias != nullptr && *bias != "none") {
    return Unsupported("its bias is not 'none', which is not supported");
  }
  const Json* start = Find(config, "init_lora_weights");
  if (start != nullptr && start->is_string() && *start != "gaussian" &&
      *start != "eva" && *start != "orthogonal") {
    return Unsupported("its init_lora_weights is '", start->get<std::string>(),
                       "', which alters the base model");
  }
  return absl::OkStatus();
}

// The first pattern that matches the end of the name counts. PEFT writes them
// in sorted order, which is also that of a Json.
absl::StatusOr<double> NumberFor(const Json& config, const char* usual,
                                 const char* patterns,
                                 const std::string& layer) {
  double number = 8;
  ABSL_RETURN_IF_ERROR(Read(config, usual, number));
  const Json* own = Find(config, patterns);
  if (own == nullptr) return number;
  if (!own->is_object()) return Invalid(patterns, " must be an object");
  for (const auto& [pattern, value] : own->items()) {
    const RE2 expression(absl::StrCat(R"((.*\.)?()", pattern, ")"), RE2::Quiet);
    if (!expression.ok())
      return Invalid(patterns, " has '", pattern, "': ", expression.error());
    if (!RE2::FullMatch(layer, expression)) continue;
    ABSL_RETURN_IF_ERROR(Read(*own, pattern, number));
    break;
  }
  return number;
}

absl::Status SetScale(const Json& config, const std::string& layer,
                      Branch& branch) {
  ABSL_ASSIGN_OR_RETURN(const double rank,
                        NumberFor(config, "r", "rank_pattern", layer));
  ABSL_ASSIGN_OR_RETURN(const double alpha, NumberFor(config, "lora_alpha",
                                                      "alpha_pattern", layer));
  if (branch.down.shape().size() != 2 || branch.up.shape().size() != 2 ||
      rank < 1 || static_cast<double>(branch.rank()) != rank ||
      branch.up.shape()[1] != branch.rank()) {
    return Invalid("'", layer,
                   "' needs both a lora_A and a lora_B, as matrices of rank ",
                   rank);
  }
  bool is_stabilized = false;
  ABSL_RETURN_IF_ERROR(Read(config, "use_rslora", is_stabilized));
  branch.scale = alpha / (is_stabilized ? std::sqrt(rank) : rank);
  return absl::OkStatus();
}

absl::StatusOr<PeftAdapter> Parse(const Json& config,
                                  const TensorMap& tensors) {
  PeftAdapter adapter;
  ABSL_RETURN_IF_ERROR(Read(config, "lora_dropout", adapter.dropout));
  for (const auto& [key, stored] : tensors) {
    if (!IsFloat(stored.dtype()))
      return Invalid("'", key, "' holds ", LongDTypeName(stored.dtype()));
    ABSL_ASSIGN_OR_RETURN(const Tensor tensor, stored.dtype() == DType::kF32
                                                   ? stored.Clone()
                                                   : stored.Cast(DType::kF32));
    const std::string_view name = absl::StripPrefix(key, kPrefix);
    std::string_view layer = absl::StripSuffix(name, kWeightSuffix);
    if (absl::ConsumeSuffix(&layer, kDownSuffix)) {
      adapter.branches[std::string(layer)].down = tensor;
    } else if (absl::ConsumeSuffix(&layer, kUpSuffix)) {
      adapter.branches[std::string(layer)].up = tensor;
    } else if (absl::StrContains(name, ".base_layer.")) {
      adapter.frozen[absl::StrReplaceAll(name, {{".base_layer.", "."}})] =
          tensor;
    } else {
      adapter.whole[std::string(name)] = tensor;
    }
  }
  if (adapter.branches.empty()) return Invalid("it has no lora_A or lora_B");
  for (auto& [layer, branch] : adapter.branches)
    ABSL_RETURN_IF_ERROR(SetScale(config, layer, branch));
  return adapter;
}

// As an integer if it is one, which some readers insist on.
Json AlphaOf(const Branch& branch) {
  const double alpha = branch.scale * static_cast<double>(branch.rank());
  constexpr double kLargest = 1e9;
  return std::abs(alpha - std::round(alpha)) < 1e-9 &&
                 std::abs(alpha) < kLargest
             ? Json(std::lround(alpha))
             : Json(alpha);
}

Json ConfigOf(const PeftAdapter& adapter) {
  const Branch& usual = adapter.branches.begin()->second;
  Json config = {{"peft_type", "LORA"},
                 {"r", usual.rank()},
                 {"lora_alpha", AlphaOf(usual)},
                 {"lora_dropout", adapter.dropout},
                 {"bias", "none"}};
  for (const auto& [layer, branch] : adapter.branches) {
    config["target_modules"].push_back(layer);
    const std::string pattern = "^" + RE2::QuoteMeta(layer);
    if (branch.rank() != usual.rank())
      config["rank_pattern"][pattern] = branch.rank();
    if (AlphaOf(branch) != AlphaOf(usual))
      config["alpha_pattern"][pattern] = AlphaOf(branch);
  }
  std::set<std::string> modules;
  for (const auto& [name, tensor] : adapter.whole)
    modules.insert(name.substr(0, name.rfind('.')));
  if (!modules.empty()) config["modules_to_save"] = modules;
  return config;
}

}  // namespace

absl::StatusOr<PeftAdapter> ReadPeftAdapter(const std::string& folder) {
  const std::filesystem::path root = folder;
  const std::string context =
      absl::StrCat("cannot load the adapter '", folder, "'");
  ABSL_ASSIGN_OR_RETURN(const Json config, hub::ReadObject(root / kConfigFile));
  ABSL_RETURN_IF_ERROR(InContext(context, RefuseVariants(config)));
  ABSL_ASSIGN_OR_RETURN(const Checkpoint weights,
                        ReadCheckpoint(root / kWeightsFile));
  absl::StatusOr<PeftAdapter> adapter = Parse(config, weights.tensors);
  ABSL_RETURN_IF_ERROR(InContext(context, adapter.status()));
  return adapter;
}

absl::Status WritePeftAdapter(const PeftAdapter& adapter,
                              const std::string& folder) {
  const std::filesystem::path root = folder;
  std::error_code error;
  std::filesystem::create_directories(root, error);
  if (error)
    return Invalid("cannot make the folder '", folder, "': ", error.message());
  Checkpoint weights = {.metadata = {{"format", "pt"}}};
  for (const auto& [layer, branch] : adapter.branches) {
    weights.tensors[absl::StrCat(kPrefix, layer, kDownSuffix, kWeightSuffix)] =
        branch.down;
    weights.tensors[absl::StrCat(kPrefix, layer, kUpSuffix, kWeightSuffix)] =
        branch.up;
  }
  for (const auto& [name, tensor] : adapter.whole)
    weights.tensors[absl::StrCat(kPrefix, name)] = tensor;
  for (const auto& [name, tensor] : adapter.frozen) {
    const size_t dot = name.rfind('.');
    weights.tensors[absl::StrCat(kPrefix, name.substr(0, dot), ".base_layer",
                                 name.substr(dot))] = tensor;
  }
  ABSL_ASSIGN_OR_RETURN(OutputFile config,
                        OutputFile::Create(root / kConfigFile));
  ABSL_RETURN_IF_ERROR(config.Append(
      ConfigOf(adapter).dump(2, ' ', false, Json::error_handler_t::replace) +
      "\n"));
  ABSL_RETURN_IF_ERROR(WriteCheckpoint(weights, root / kWeightsFile));
  return config.Commit();
}

}  // namespace benday
