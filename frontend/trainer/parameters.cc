// The members of TrainerImpl that read and write the weights that train.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "frontend/heads/activation.h"
#include "frontend/heads/last_layer.h"
#include "frontend/model_queries.h"
#include "frontend/rows/parts.h"
#include "frontend/trainer/trainer_impl.h"

namespace benday {

absl::StatusOr<TensorMap> TrainerImpl::Parameters() const {
  const std::scoped_lock lock(mutex_);
  TensorMap parameters;
  for (const std::string& name : TrainedNames(setup_->choices)) {
    ABSL_ASSIGN_OR_RETURN(Tensor value, setup_->session->ReadVariable(name));
    ABSL_ASSIGN_OR_RETURN(parameters[name], value.Clone());
  }
  return parameters;
}

absl::StatusOr<TensorMap> TrainerImpl::AsParameters(
    const TensorMap& values) const {
  const std::vector<std::string> trained = TrainedNames(setup_->choices);
  const TensorMap types = setup_->StateTypes();
  TensorMap checked;
  for (const auto& [name, value] : values) {
    if (std::ranges::count(trained, name) == 0) {
      return Invalid("'", name, "' is no weight that trains; those are ",
                     ListNames(trained));
    }
    const TensorType& type = types.at(name).type();
    if (value.shape() != type.shape) {
      return Invalid("'", name, "' has the shape ", ShapeToString(type.shape),
                     ", not ", ShapeToString(value.shape()));
    }
    ABSL_ASSIGN_OR_RETURN(const Tensor converted, value.Cast(type.dtype));
    for (int64_t i = 0; i < converted.size(); ++i) {
      if (!std::isfinite(converted.DoubleAt(i)))
        return Invalid("the new values of '", name, "' are not all finite");
    }
    checked[name] = converted;
  }
  return checked;
}

absl::Status TrainerImpl::SetParameters(const TensorMap& values) {
  const std::scoped_lock lock(mutex_);
  return Together([&]() -> absl::Status {
    ABSL_ASSIGN_OR_RETURN(TensorMap checked, AsParameters(values));
    if (ranks_ != nullptr) {
      ABSL_RETURN_IF_ERROR(
          ranks_->Agree("new values for " + SignatureOf(checked)));
    }
    source_ = nullptr;
    for (auto& [name, value] : checked) {
      if (ranks_ != nullptr) {
        ABSL_ASSIGN_OR_RETURN(value, FromFirstRank(value));
      }
      ABSL_RETURN_IF_ERROR(setup_->session->WriteVariable(name, value));
    }
    return absl::OkStatus();
  });
}

std::optional<LastLayer> TrainerImpl::last_layer() const {
  const std::scoped_lock lock(mutex_);
  const ModelGraph& graph = setup_->exported.graph;
  const Activation activation =
      FindActivation(setup_->exported, setup_->output);
  const std::string scores = TraceBack(
      graph, activation.kind.empty() ? setup_->output : activation.logits,
      {"Identity", "Cast"});
  const std::optional<ScoringLayer> layer = FindLastLayer(graph, scores);
  if (!layer || layer->output != scores || layer->channels_first ||
      !layer->bias || activation.scale != 1) {
    return std::nullopt;
  }
  const ModelNode& product = graph.nodes[layer->weight.node];
  const std::vector<std::string> trained = TrainedNames(setup_->choices);
  if (product.attrs.GetFloat("alpha", 1) != 1 ||
      product.attrs.GetFloat("beta", 1) != 1 ||
      product.attrs.GetBool("transA") ||
      std::ranges::count(trained, layer->weight.initializer) == 0 ||
      std::ranges::count(trained, layer->bias->initializer) == 0) {
    return std::nullopt;
  }
  return LastLayer{product.inputs[0], layer->weight.initializer,
                   layer->bias->initializer,
                   (layer->class_axis == 0) != layer->weight.transposed};
}

}  // namespace benday
