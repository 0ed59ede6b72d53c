#include "core/base/status.h"

#include <string>
#include <string_view>

#include "absl/strings/cord.h"

namespace benday {
namespace {

constexpr char kTagPayload[] = "benday/tag";

}  // namespace

absl::Status Tagged(absl::Status error, std::string_view tag) {
  if (!tag.empty()) error.SetPayload(kTagPayload, absl::Cord(tag));
  return error;
}

std::string TagOf(const absl::Status& error) {
  return std::string(error.GetPayload(kTagPayload).value_or(absl::Cord()));
}

}  // namespace benday
