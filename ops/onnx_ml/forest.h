// The primitive that walks decision trees, which all ensembles come down to.

#ifndef BENDAY_OPS_ONNX_ML_FOREST_H_
#define BENDAY_OPS_ONNX_ML_FOREST_H_

#include <cstdint>
#include <string_view>
#include <vector>

#include "core/plugin/registry.h"
#include "ops/op_builder.h"

namespace benday::onnx_ops::ml {

struct Forest {
  // In the order of TreeEnsemble's modes.
  enum Test : uint8_t {
    kAtMost,
    kBelow,
    kAtLeast,
    kAbove,
    kEqual,
    kUnequal,
    kAmong
  };

  // A child is a fork's position, or the complement of a leaf's.
  struct Fork {
    int64_t test;
    int64_t feature;
    int64_t if_true;
    int64_t if_false;
    int64_t nan_is_true;
    int64_t first_value;  // It compares the feature with those from here on.
    int64_t last_value;
  };

  struct Leaf {
    int64_t first_value;
    int64_t last_value;
  };

  Ints roots;  // Like children.
  std::vector<Fork> forks;
  std::vector<Leaf> leaves;
  std::vector<double> values;
  Ints targets;  // One for each value, which counts only for a leaf's.
};

// For rows of features: f64[N,targets]. `combine` is "add", "min" or "max", and
// a target that no leaf reaches is 0.
Value Walk(OpBuilder b, const Forest& forest, Value x, int64_t targets,
           std::string_view combine);

void AddForest(Registry& registry);

}  // namespace benday::onnx_ops::ml

#endif  // BENDAY_OPS_ONNX_ML_FOREST_H_
