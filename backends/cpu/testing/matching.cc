#include "backends/cpu/testing/matching.h"

#include <cstdint>
#include <string>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "hwy/targets.h"

namespace benday {

void ExpectCpuMatches(const std::string& text, double tolerance,
                      const std::vector<RunOptions>& runs,
                      std::vector<std::string> variants) {
  const TensorMap inputs = RandomInputs(*Parse(text));
  const auto expected = RunIr(text, inputs, {.required_passes_only = true});
  ASSERT_TRUE(IsOk(expected)) << text;
  if (variants.empty()) variants.push_back(text);
  const absl::Cleanup allow_all = [] { hwy::DisableTargets(0); };
  for (const int64_t target : {HWY_AVX3, HWY_AVX2, HWY_SSE2}) {
    hwy::DisableTargets(target - 1);  // Better targets have lower bits.
    if ((hwy::SupportedTargets() & target) == 0) continue;
    for (const std::string& variant : variants) {
      for (RunOptions options : runs) {
        options.device = "cpu";
        const auto actual = RunIr(variant, inputs, options);
        ASSERT_TRUE(IsOk(actual)) << variant;
        for (size_t i = 0; i < actual->size(); ++i) {
          EXPECT_TRUE(IsNear((*actual)[i], (*expected)[i], tolerance))
              << "in result " << i << " on " << hwy::TargetName(target)
              << " and " << options.threads << " threads of\n"
              << variant;
        }
      }
    }
  }
}

}  // namespace benday
