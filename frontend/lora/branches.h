// Puts low-rank branches into a model: as nodes, or merged into its matrices.

#ifndef BENDAY_FRONTEND_LORA_BRANCHES_H_
#define BENDAY_FRONTEND_LORA_BRANCHES_H_

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/status.h"
#include "core/base/tensor.h"
#include "core/model/model.h"
#include "frontend/lora/linear_layers.h"

namespace benday {

inline constexpr std::string_view kDownSuffix = ".lora_A";
inline constexpr std::string_view kUpSuffix = ".lora_B";

// In the names that those have in an exported file.
inline constexpr std::string_view kExportedMark = ".branch_";

struct Branch {
  int64_t rank() const { return down.shape()[0]; }

  Tensor down;  // A: f32[rank, in].
  Tensor up;    // B: f32[out, rank].
  double scale = 1;
};

using Branches = std::map<std::string, Branch>;  // By layer.

// `stored` with its branches, for a node that multiplies its product by `gain`.
// The result is f32.
absl::StatusOr<Tensor> Merged(const Tensor& stored, const LinearMatrix& matrix,
                              const Branches& branches, double gain);

// For training. A and B become initializers.
absl::Status AddBranches(Model& model,
                         const std::vector<LinearMatrix>& matrices,
                         const Branches& branches, double dropout);

// For an export. Only quantised matrices get nodes.
absl::Status MergeBranches(Model& model,
                           const std::vector<LinearMatrix>& matrices,
                           const Branches& branches);

}  // namespace benday

#endif  // BENDAY_FRONTEND_LORA_BRANCHES_H_
