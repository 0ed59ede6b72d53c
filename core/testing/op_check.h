// Tests a new op in one line:
//
//   EXPECT_TRUE(OpIsConsistent("com.example.Norm", {{4, 7}, {7}}));

#ifndef BENDAY_CORE_TESTING_OP_CHECK_H_
#define BENDAY_CORE_TESTING_OP_CHECK_H_

#include <cstdint>
#include <initializer_list>
#include <string_view>
#include <utility>
#include <vector>

#include "core/base/attributes.h"
#include "core/base/tensor.h"
#include "gtest/gtest.h"

namespace benday {

// A shape, which stands for random floats, or a tensor. The values of a float
// tensor are tried in f64 and in f32.
struct OpInput {
  // NOLINTBEGIN(*-explicit-*)
  OpInput(std::initializer_list<int64_t> shape) : shape(shape) {}
  OpInput(Shape shape) : shape(std::move(shape)) {}
  OpInput(Tensor tensor) : tensor(std::move(tensor)), is_given(true) {}
  // NOLINTEND(*-explicit-*)

  Shape shape;
  Tensor tensor;
  bool is_given = false;
};

struct OpCheckOptions {
  double low = -1;  // The random floats are in [low, high).
  double high = 1;
  double tolerance = 1e-4;  // As for IsNear().
  bool differentiable = true;
};

// Runs the op on every backend among the test's dependencies, in f64 and f32,
// in place and not. Its outputs must be those of its decomposition, or of its
// first kernel if it has none, and its gradient must match central differences.
// It is an error if the inputs reach no kernel on a backend that has one.
//
// Differences take two runs for each element, so keep the inputs small. For an
// op that cannot run in f64, they are good only to 1e-2.
testing::AssertionResult OpIsConsistent(std::string_view op,
                                        const std::vector<OpInput>& inputs,
                                        const Attributes& attrs = {},
                                        const OpCheckOptions& options = {});

}  // namespace benday

#endif  // BENDAY_CORE_TESTING_OP_CHECK_H_
