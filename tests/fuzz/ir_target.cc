#include <cstdint>
#include <limits>
#include <string>
#include <string_view>

#include "core/ir/text.h"
#include "core/testing/testing.h"
#include "tests/fuzz/targets.h"

namespace benday::fuzz {

absl::Status TryIr(std::string_view text) {
  const auto graph = ParseGraph(TestRegistry(), text);
  if (!graph.ok()) return UnlessRefused(graph.status());
  if (!IsQuick(**graph)) return absl::OkStatus();
  const std::string printed = PrintGraph(
      **graph, {.max_constant_elements = std::numeric_limits<int64_t>::max()});
  ABSL_RETURN_IF_ERROR(
      InContext(printed, ParseGraph(TestRegistry(), printed).status()));
  // Passes may report text that breaks a rule of their stage as their own
  // fault.
  RunIr(text, RandomInputs(**graph),
        {.device = PickDevice(text.size()), .threads = 1})
      .IgnoreError();
  return absl::OkStatus();
}

}  // namespace benday::fuzz
