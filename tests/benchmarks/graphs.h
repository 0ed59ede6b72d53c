// The graphs that the benchmarks run. Each has the input "x" and one output.

#ifndef BENDAY_TESTS_BENCHMARKS_GRAPHS_H_
#define BENDAY_TESTS_BENCHMARKS_GRAPHS_H_

#include <string>
#include <vector>

#include "core/base/status.h"
#include "core/base/tensor.h"
#include "core/model/model.h"

namespace benday::benchmarks {

struct Workload {
  std::string name;
  Model model;
  Tensor x;
  Tensor labels;  // Of the output's shape.
};

// A perceptron, an attention block and a stack of transformer layers. They are
// small enough for the reference backend.
absl::StatusOr<std::vector<Workload>> BuildWorkloads();

}  // namespace benday::benchmarks

#endif  // BENDAY_TESTS_BENCHMARKS_GRAPHS_H_
