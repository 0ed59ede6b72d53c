// Reads files of settings, with errors that name the path and the entry.

#ifndef BENDAY_MODELS_HUB_JSON_FILE_H_
#define BENDAY_MODELS_HUB_JSON_FILE_H_

#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

#include "core/base/status.h"
#include "nlohmann/json.hpp"  // IWYU pragma: export

namespace benday::hub {

using Json = nlohmann::json;

absl::StatusOr<Json> ParseObject(std::string_view text);
absl::StatusOr<Json> ReadObject(const std::string& path);

// Calls `parse` on the object in a file, and puts the path before any error.
template <typename Parse>
std::invoke_result_t<Parse, Json> ReadJson(const std::string& path,
                                           Parse parse) {
  ABSL_ASSIGN_OR_RETURN(const Json json, ReadObject(path));
  auto result = parse(json);
  ABSL_RETURN_IF_ERROR(
      InContext(absl::StrCat("cannot load '", path, "'"), result.status()));
  return result;
}

// Null if the entry is absent or null.
inline const Json* Find(const Json& object, const std::string& key) {
  const auto found = object.find(key);
  return found == object.end() || found->is_null() ? nullptr : &*found;
}

// Leaves `value` as it is if there is no entry.
template <typename T>
absl::Status Read(const Json& object, const std::string& key, T& value) {
  const Json* entry = Find(object, key);
  if (entry == nullptr) return absl::OkStatus();
  const auto [fits, wanted] = [&]() -> std::pair<bool, const char*> {
    if (std::is_same_v<T, bool>) return {entry->is_boolean(), "true or false"};
    if (std::is_integral_v<T>)
      return {entry->is_number_integer(), "an integer"};
    if (std::is_floating_point_v<T>) return {entry->is_number(), "a number"};
    return {entry->is_string(), "a string"};
  }();
  if (!fits) {
    return Invalid(key, " must be ", wanted, ", not ",
                   entry->dump(-1, ' ', /*ensure_ascii=*/true).substr(0, 40));
  }
  value = entry->get<T>();
  return absl::OkStatus();
}

}  // namespace benday::hub

#endif  // BENDAY_MODELS_HUB_JSON_FILE_H_
