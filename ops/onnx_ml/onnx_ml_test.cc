#include <cstdint>

#include "core/testing/op_check.h"

namespace benday {
namespace {

TEST(ArrayFeatureExtractorTest, IsConsistent) {
  EXPECT_TRUE(OpIsConsistent("ai.onnx.ml.ArrayFeatureExtractor",
                             {{2, 4}, Tensor::Of<int64_t>({3}, {3, 0, 3})}));
}

}  // namespace
}  // namespace benday
