// A model's linear layers, under the names that PyTorch gave them.

#ifndef BENDAY_FRONTEND_LORA_LINEAR_LAYERS_H_
#define BENDAY_FRONTEND_LORA_LINEAR_LAYERS_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "core/model/model.h"
#include "frontend/lora/linear_products.h"

namespace benday {

// A run of the outputs of a stored matrix.
struct LinearLayer {
  std::string name;
  int64_t first = 0;
  int64_t out = 0;
};

struct LinearMatrix {
  std::string weight;
  int64_t in = 0;
  int64_t out = 0;
  bool is_float = false;
  bool by_outputs = false;
  bool is_as_in_pytorch = false;  // Rather than its transpose.
  bool has_other_use = false;
  bool is_applied_twice = false;  // Both as it is and transposed.
  std::vector<LinearLayer> layers;
};

// In the order of the nodes. Matrices share a layer's name only if they are in
// different branches.
std::vector<LinearMatrix> FindLinearMatrices(const ModelGraph& graph);

// An initializer's name, without what Optimum adds as it merges two graphs.
std::string_view NameBeforeMerging(std::string_view name);

}  // namespace benday

#endif  // BENDAY_FRONTEND_LORA_LINEAR_LAYERS_H_
