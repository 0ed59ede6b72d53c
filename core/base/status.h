// What every file that returns errors needs.

#ifndef BENDAY_CORE_BASE_STATUS_H_
#define BENDAY_CORE_BASE_STATUS_H_

#include <string>
#include <string_view>

#include "absl/status/status.h"         // IWYU pragma: export
#include "absl/status/status_macros.h"  // IWYU pragma: export
#include "absl/status/statusor.h"       // IWYU pragma: export
#include "absl/strings/str_cat.h"       // IWYU pragma: export

namespace benday {

// An error in what the caller gave. The parts are joined as by absl::StrCat.
template <typename... Parts>
absl::Status Invalid(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

// Something valid that Benday cannot do.
template <typename... Parts>
absl::Status Unsupported(const Parts&... parts) {
  return absl::UnimplementedError(absl::StrCat(parts...));
}

// A broken invariant: a fault in Benday or in a plugin.
template <typename... Parts>
absl::Status Internal(const Parts&... parts) {
  return absl::InternalError(absl::StrCat(parts...));
}

// A word for code to know an error by, since messages are for people.
absl::Status Tagged(absl::Status error, std::string_view tag);
std::string TagOf(const absl::Status& error);  // Or empty.

// Puts "`context`: " in front of an error's message.
inline absl::Status InContext(std::string_view context,
                              const absl::Status& status) {
  if (status.ok() || context.empty()) return status;
  return Tagged({status.code(), absl::StrCat(context, ": ", status.message())},
                TagOf(status));
}

}  // namespace benday

#endif  // BENDAY_CORE_BASE_STATUS_H_
