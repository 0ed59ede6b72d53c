#include "models/hub/json_file.h"

#include <cstdint>
#include <string>
#include <string_view>

#include "core/base/file.h"

namespace benday::hub {
namespace {

constexpr int64_t kMaxJsonBytes = int64_t{64} << 20;
constexpr int kMaxJsonDepth = 64;  // Copying and printing recurse.

}  // namespace

absl::StatusOr<Json> ParseObject(std::string_view text) {
  // The parser would take it for the end of the text.
  if (text.find('\0') != std::string_view::npos) {
    return Invalid("it has zero bytes, so it is damaged or not in UTF-8");
  }
  bool too_deep = false;
  const auto is_kept = [&](int depth, Json::parse_event_t, const Json&) {
    too_deep |= depth > kMaxJsonDepth;
    return depth <= kMaxJsonDepth;
  };
  try {
    Json json = Json::parse(text, is_kept);
    if (too_deep) return Invalid("it is nested too deeply");
    if (!json.is_object()) return Invalid("it must hold a JSON object");
    return json;
  } catch (const Json::exception& error) {
    const std::string_view what = error.what();  // After "[its id] ".
    return Invalid("it is not valid JSON in UTF-8: ",
                   what.substr(what.find("] ") + 2));
  }
}

absl::StatusOr<Json> ReadObject(const std::string& path) {
  ABSL_ASSIGN_OR_RETURN(const InputFile file, InputFile::Open(path));
  const std::string context = absl::StrCat("cannot load '", path, "'");
  if (file.size() > kMaxJsonBytes) return Invalid(context, ": it is too large");
  std::string text(file.size(), '\0');
  ABSL_RETURN_IF_ERROR(file.Read(0, file.size(), text.data()));
  absl::StatusOr<Json> json = ParseObject(text);
  ABSL_RETURN_IF_ERROR(InContext(context, json.status()));
  return json;
}

}  // namespace benday::hub
