#include "frontend/checkpoints/settings.h"

#include <optional>
#include <string>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"

namespace benday {

std::string Exact(std::optional<double> number) {
  if (!number) return "none";
  std::string text = absl::StrCat(*number);
  double read = 0;
  return absl::SimpleAtod(text, &read) && read == *number
             ? text
             : absl::StrFormat("%.17g", *number);
}

std::string Describe(const Hyperparameters& values) {
  return absl::StrJoin(values, " ", [](std::string* text, const auto& entry) {
    absl::StrAppend(text, entry.first, "=", Exact(entry.second));
  });
}

}  // namespace benday
