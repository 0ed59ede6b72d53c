#include "models/hub/weight_files.h"

#include <filesystem>
#include <set>
#include <string>
#include <system_error>
#include <vector>

#include "models/hub/json_file.h"

namespace benday::hub {
namespace {

absl::StatusOr<std::set<std::string>> ParseIndex(const Json& json) {
  const Json* shards = Find(json, "weight_map");
  if (shards == nullptr || !shards->is_object() || shards->empty()) {
    return Invalid("it has no weight_map");
  }
  std::set<std::string> files;
  for (const auto& [weight, file] : shards->items()) {
    const std::string name = file.is_string() ? file.get<std::string>() : "";
    if (name.empty() || name.find('/') != std::string::npos) {
      return Invalid("it does not name a file beside it for '", weight, "'");
    }
    files.insert(name);
  }
  return files;
}

}  // namespace

absl::StatusOr<std::vector<std::string>> FindWeightFiles(
    const std::string& folder) {
  const std::filesystem::path root = folder;
  const auto has = [&](const char* name) {
    std::error_code error;
    return std::filesystem::exists(root / name, error);
  };
  std::set<std::string> files = {kWeightsFile};
  if (!has(kWeightsFile)) {
    if (!has(kIndexFile)) {
      return absl::NotFoundError(absl::StrCat(
          "'", folder, "' has neither ", kWeightsFile, " nor ", kIndexFile,
          "; `transformers` converts other formats, such as pytorch_model.bin, "
          "with save_pretrained"));
    }
    ABSL_ASSIGN_OR_RETURN(files, ReadJson(root / kIndexFile, ParseIndex));
  }
  std::vector<std::string> paths;
  paths.reserve(files.size());
  for (const std::string& file : files) paths.push_back(root / file);
  return paths;
}

}  // namespace benday::hub
