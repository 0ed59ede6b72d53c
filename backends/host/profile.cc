#include "backends/host/profile.h"

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "core/base/status.h"
#include "core/ir/graph.h"
#include "core/plugin/backend.h"

namespace benday::host {
namespace {

// Such as "add f32[2,3] f32[3] -> f32[2,3]", with the ops of any region.
std::string Describe(const Node& node) {
  std::string text(node.op());
  for (const Region& region : node.regions()) {
    for (const Node* inner : region->nodes()) {
      absl::StrAppend(&text, inner->previous() == nullptr ? "{" : " ",
                      inner->op(), inner->next() == nullptr ? "}" : "");
    }
  }
  for (Value input : node.inputs()) {
    absl::StrAppend(&text, " ", input.type().ToString());
  }
  absl::StrAppend(&text, " -> ", node.output().type().ToString());
  return text;
}

}  // namespace

bool Profile::IsRequested() {
  const char* value = std::getenv("BENDAY_PROFILE");  // NOLINT(*-mt-unsafe)
  return value != nullptr && std::string_view(value) == "1";
}

void Profile::Instrument(const Node& node, Kernel& kernel) {
  kernel.run = [row = &rows_[Describe(node)],
                run = std::move(kernel.run)](const KernelArgs& args) {
    using Clock = std::chrono::steady_clock;
    const Clock::time_point start = Clock::now();
    absl::Status status = run(args);
    row->seconds += std::chrono::duration<double>(Clock::now() - start).count();
    ++row->calls;
    return status;
  };
}

void Profile::StartRun() {
  if (++runs_ != 2) return;
  for (auto& [name, row] : rows_) row = {};
}

std::string Profile::Table() const {
  if (runs_ == 0) return "";
  const auto runs = static_cast<double>(std::max<int64_t>(runs_ - 1, 1));
  std::vector<std::pair<std::string_view, Row>> sorted;
  double total = 0;
  for (const auto& [name, row] : rows_) {
    if (row.calls > 0) sorted.emplace_back(name, row);
    total += row.seconds;
  }
  std::ranges::stable_sort(
      sorted, {}, [](const auto& entry) { return -entry.second.seconds; });

  std::string table = absl::StrFormat(
      "%.3f ms in kernels per run, over %.0f runs\n%10s %6s %6s %10s  %s\n",
      1e3 * total / runs, runs, "ms", "share", "calls", "us each", "node");
  for (const auto& [name, row] : sorted) {
    const auto calls = static_cast<double>(row.calls);
    absl::StrAppendFormat(&table, "%10.3f %5.1f%% %6.0f %10.2f  %s\n",
                          1e3 * row.seconds / runs, 100 * row.seconds / total,
                          calls / runs, 1e6 * row.seconds / calls, name);
  }
  return table;
}

}  // namespace benday::host
