#include "core/testing/op_check.h"

TEST(SnakeTest, IsConsistent) {
  EXPECT_TRUE(benday::OpIsConsistent("com.example.Snake", {{4, 3}, {3}}));
}
