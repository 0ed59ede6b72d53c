// What the test helpers are built on. Tests themselves use testing.h.

#ifndef BENDAY_CORE_TESTING_TEST_PROGRAM_H_
#define BENDAY_CORE_TESTING_TEST_PROGRAM_H_

#include <memory>
#include <string_view>
#include <vector>

#include "core/base/status.h"
#include "core/base/tensor.h"
#include "core/ir/graph.h"
#include "core/ir/program.h"
#include "core/plugin/backend.h"
#include "core/testing/testing.h"

namespace benday {

absl::StatusOr<std::unique_ptr<Backend>> CreateBackend(
    std::string_view device, const BackendOptions& options = {});

// A graph that has been through the pipeline, ready to run many times.
class TestProgram {
 public:
  absl::Status Compile(std::unique_ptr<Graph> graph, const RunOptions& options);

  const Graph& graph() const { return *program_.graph; }

  // As RunIr().
  absl::StatusOr<std::vector<Tensor>> Run(const TensorMap& inputs) const;

  // Both lists have the tensors of one replica after those of another.
  absl::StatusOr<std::vector<Tensor>> RunInPlace(
      std::vector<Tensor>& parameters) const;

 private:
  std::unique_ptr<Backend> backend_;
  Program program_;
  std::unique_ptr<Executable> executable_;
};

// Replaces the results with one, "loss": a random weighted sum of those that
// are of `dtype`. The weights are the same for every type.
absl::Status Project(Graph& graph, DType dtype);

// The gradients of "loss" by the parameters of `dtype`, as autodiff gives them.
absl::StatusOr<TensorMap> Differentiate(std::unique_ptr<Graph> graph,
                                        DType dtype, const TensorMap& inputs,
                                        RunOptions options);

// The same by central differences, for a graph whose only result is "loss".
absl::StatusOr<TensorMap> CentralDifferences(std::unique_ptr<Graph> graph,
                                             DType dtype, TensorMap inputs,
                                             std::string_view device);

}  // namespace benday

#endif  // BENDAY_CORE_TESTING_TEST_PROGRAM_H_
