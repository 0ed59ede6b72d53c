#include "backends/conformance/conformance.h"
#include "core/testing/testing.h"

namespace benday {
namespace {

INSTANTIATE_TEST_SUITE_P(Tiny, BackendConformance, testing::Values("tiny"));

// Its kernel sums in f32, which loses the 1. That of reference does not.
TEST(TinyTest, RunsItsOwnKernel) {
  constexpr char kText[] = R"(graph(a: f32[1,3]) {
    y = matmul(a, f32[3,1]{1e8,1,-1e8})
    return y })";
  const TensorMap inputs = {{"a", Tensor::Of<float>({1, 3}, {1, 1, 1})}};
  EXPECT_EQ(RunIr(kText, inputs, {.device = "tiny"})->at(0).DoubleAt(0), 0);
  EXPECT_EQ(RunIr(kText, inputs)->at(0).DoubleAt(0), 1);
}

}  // namespace
}  // namespace benday
