#include "core/plugin/budget.h"

#include <string>
#include <utility>

#include "absl/strings/str_format.h"
#include "core/base/tensor_type.h"

namespace benday {

std::string MemoryPlan::ToString() const {
  std::string table;
  for (const auto& [name, bytes] :
       {std::pair{"weights", weight_bytes},
        std::pair{"optimizer state", optimizer_bytes},
        std::pair{"constants", constant_bytes}, std::pair{"arena", arena_bytes},
        std::pair{"peak", peak_bytes()}}) {
    absl::StrAppendFormat(&table, "%s%-16s %10s", table.empty() ? "" : "\n",
                          name, BytesToString(bytes));
  }
  if (streamed_bytes > 0) {
    absl::StrAppendFormat(&table, "\n%-16s %10s", "in a file",
                          BytesToString(streamed_bytes));
  }
  return table;
}

}  // namespace benday
