// Helpers for tests of ops, passes and backends. They use the plugins among the
// test's dependencies.

#ifndef BENDAY_CORE_TESTING_TESTING_H_
#define BENDAY_CORE_TESTING_TESTING_H_

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/status.h"
#include "core/base/tensor.h"
#include "core/ir/graph.h"
#include "core/plugin/optimizer.h"
#include "core/plugin/registry.h"
#include "gtest/gtest.h"

namespace benday {

// Holds the linked plugins.
Registry& TestRegistry();

// Parses text IR. After a failure of the test, returns an empty graph.
std::unique_ptr<Graph> Parse(std::string_view text);

// For EXPECT_TRUE and ASSERT_TRUE.
testing::AssertionResult IsOk(const absl::Status& status);
template <typename T>
testing::AssertionResult IsOk(const absl::StatusOr<T>& result) {
  return IsOk(result.status());
}
testing::AssertionResult FailsWith(const absl::Status& status,
                                   std::string_view message_part);
template <typename T>
testing::AssertionResult FailsWith(const absl::StatusOr<T>& result,
                                   std::string_view message_part) {
  return FailsWith(result.status(), message_part);
}

// The same type, and each element within tolerance * max(1, |expected|). Equal
// infinities and NaNs match.
testing::AssertionResult IsNear(const Tensor& actual, const Tensor& expected,
                                double tolerance);

// Whether the named passes turn `before` into `after`, names and origins apart.
testing::AssertionResult Rewrites(const std::vector<std::string>& passes,
                                  std::string_view before,
                                  std::string_view after,
                                  std::string_view device = "reference",
                                  const Training* training = nullptr,
                                  const Extensions& options = {});

// Repeatable values: uniform in [low, high), rounded down for integers.
Tensor RandomTensor(const TensorType& type, uint32_t seed, double low = -1,
                    double high = 1);

// A tensor for each parameter: floats in [low, high), integers in [0, 3).
TensorMap RandomInputs(const Graph& graph, double low = -1, double high = 1);

struct RunOptions {
  std::string device = "reference";
  int threads = 0;
  const Training* training = nullptr;
  bool required_passes_only = false;
  MemorySavings savings;
  Extensions options;  // For the passes. They must keep to one replica.
  int replicas = 1;    // For a graph that is written for several.
};

// Takes text IR through the pipeline and runs it once, on copies of `inputs`.
// Returns every result in order; for a tied one, the parameter afterwards.
absl::StatusOr<std::vector<Tensor>> RunIr(std::string_view text,
                                          const TensorMap& inputs,
                                          const RunOptions& options = {});

// Whether `options.device` with all passes gives what "reference" gives with
// none. Parameters that `inputs` lacks are random.
testing::AssertionResult MatchesReference(std::string_view text,
                                          const RunOptions& options,
                                          double tolerance = 1e-5,
                                          const TensorMap& inputs = {});

// Whether autodiff of a random projection of the float results agrees with
// central differences, for each f64 parameter. Those that `inputs` lacks are
// random.
testing::AssertionResult GradientsMatchDifferences(
    std::string_view text, const TensorMap& inputs = {});

}  // namespace benday

#endif  // BENDAY_CORE_TESTING_TESTING_H_
