#include "backends/cpu/testing/matching.h"

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "hwy/targets.h"

namespace benday {

void ForEachInstructionSet(absl::FunctionRef<void(std::string_view)> body) {
  // DisableTargets() would not do: asking which targets are left chooses the
  // best of all again.
  const int64_t supported = hwy::SupportedTargets();
  const absl::Cleanup restore = [] { hwy::SetSupportedTargetsForTest(0); };
  for (const int64_t target : {HWY_AVX3, HWY_AVX2, HWY_SSE2}) {
    if ((supported & target) == 0) continue;
    hwy::SetSupportedTargetsForTest(target);
    body(hwy::TargetName(target));
  }
}

void ExpectCpuMatches(const std::string& text, double tolerance,
                      const std::vector<RunOptions>& runs,
                      std::vector<std::string> variants) {
  const TensorMap inputs = RandomInputs(*Parse(text));
  const auto expected = RunIr(text, inputs, {.required_passes_only = true});
  ASSERT_TRUE(IsOk(expected)) << text;
  if (variants.empty()) variants.push_back(text);
  ForEachInstructionSet([&](std::string_view name) {
    for (const std::string& variant : variants) {
      for (RunOptions options : runs) {
        options.device = "cpu";
        const auto actual = RunIr(variant, inputs, options);
        ASSERT_TRUE(IsOk(actual)) << variant;
        for (size_t i = 0; i < actual->size(); ++i) {
          EXPECT_TRUE(IsNear((*actual)[i], (*expected)[i], tolerance))
              << "in result " << i << " on " << name << " and "
              << options.threads << " threads of\n"
              << variant;
        }
      }
    }
  });
}

}  // namespace benday
