// What LoRA does to one model, from the choice of layers to the export.

#ifndef BENDAY_FRONTEND_LORA_ADAPTATION_H_
#define BENDAY_FRONTEND_LORA_ADAPTATION_H_

#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "core/base/status.h"
#include "core/base/tensor.h"
#include "core/model/model.h"
#include "core/plugin/registry.h"
#include "frontend/lora/branches.h"
#include "frontend/lora/linear_layers.h"
#include "frontend/lora/lora.h"
#include "frontend/lora/peft_adapter.h"

namespace benday {

class Adaptation {
 public:
  // Gives the present value of an initializer of the adapted model.
  using Reader = std::function<absl::StatusOr<Tensor>(const std::string&)>;

  // The loss reads `roots`, and is of `scores`. An adapter may replace some of
  // the graph's weights.
  static absl::StatusOr<Adaptation> Create(
      const Registry& registry, ModelGraph& graph, const LoRA& options,
      const std::vector<std::string>& roots, const std::string& scores,
      int64_t seed);

  // Adds the branches to that model. It leaves this with their types alone.
  absl::Status AddTo(Model& model);

  // The branches' weights, and those that the adapter trains whole.
  std::vector<std::string> Weights() const;

  // For the model as it was before AddTo().
  absl::Status MergeInto(Model& model, const Reader& read) const;
  int64_t MergedBytes() const;  // A bound on what that adds.

  absl::Status Save(const std::string& folder,
                    const std::vector<std::string>& trained,
                    const Reader& read) const;

 private:
  struct Parameter {
    std::string initializer;
    bool is_transposed = false;
  };

  absl::Status StartAfresh(const LoRA& options,
                           const std::set<std::string>& unusual, int64_t seed);
  absl::Status StartFrom(const PeftAdapter& adapter, ModelGraph& graph);
  void NameParameters(const ModelGraph& graph);
  absl::StatusOr<std::set<std::string>> WholeModules(
      const std::vector<std::string>& trained) const;
  absl::StatusOr<Branches> Present(const Reader& read) const;

  std::vector<LinearMatrix> matrices_;
  Branches branches_;
  double dropout_ = 0;
  std::map<std::string, Parameter> parameters_;  // By PyTorch's names.
  std::vector<std::string> whole_;               // Initializers.
  std::vector<std::string> replaced_;            // Frozen parameters.
};

}  // namespace benday

#endif  // BENDAY_FRONTEND_LORA_ADAPTATION_H_
