#include "frontend/trainer/non_finite.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/base/finite.h"
#include "core/model/model_builder.h"
#include "frontend/model_queries.h"

namespace benday {
namespace {

// A run keeps the tensors that it probes until its end, so a large model is
// probed in several runs.
constexpr size_t kMinProbesPerRun = 64;
constexpr size_t kMaxRuns = 8;

// Keeps a sum of finite terms finite.
constexpr double kScale = 0x1p-48;

constexpr char kWayBack[] =
    "The way back is the last checkpoint, or else a new trainer";

bool IsFinite(const Tensor& tensor) {
  return AllFinite(tensor.type(), tensor.data());
}

// Models use minus infinity on purpose far more often than the others.
int Suspicion(double sum) {
  if (std::isnan(sum)) return 3;
  if (std::isfinite(sum)) return 0;
  return sum > 0 ? 2 : 1;
}

absl::Status WithCause(const absl::Status& refusal, std::string_view cause) {
  if (cause.empty()) return refusal;
  return {refusal.code(), absl::StrCat(refusal.message(), ": ", cause)};
}

}  // namespace

absl::Status CheckFiniteToWrite(std::string_view name, const Tensor& value,
                                int64_t steps) {
  if (IsFinite(value)) return absl::OkStatus();
  const std::string fault = absl::StrCat("'", name, "' is not finite in ",
                                         LongDTypeName(value.dtype()));
  if (steps == 0) return Invalid(fault, ", so nothing was written");
  return Invalid(fault, " after step ", steps, ", so nothing was written. ",
                 kWayBack);
}

absl::Status BlameUpdate(const Session& session, int64_t step) {
  std::vector<std::string> spoiled;
  for (const bool slots : {false, true}) {
    for (const auto& [name, spec] : session.variables()) {
      if (spec.info.kind == VariableKind::kFrozen ||
          (spec.info.kind == VariableKind::kSlot) != slots)
        continue;
      const absl::StatusOr<Tensor> value = session.ReadVariable(name);
      if (value.ok() && !IsFinite(*value)) spoiled.push_back(name);
    }
  }
  return absl::DataLossError(
      absl::StrCat("step ", step,
                   " had a finite loss, but a gradient or an update that was ",
                   "not, which has reached ", ListNames(spoiled), ". ",
                   kWayBack, "; with clip_norm, such a step is refused whole"));
}

absl::Status BlameGradients(const absl::Status& refusal,
                            const std::vector<WeightGroup>& groups,
                            const TensorMap& gradients) {
  std::vector<std::string> weights;
  for (const WeightGroup& group : groups) {
    for (const std::string& weight : group.weights) {
      const auto found = gradients.find(GradientName(weight));
      if (found != gradients.end() && !IsFinite(found->second)) {
        weights.push_back(weight);
      }
    }
  }
  if (weights.empty()) return refusal;
  return WithCause(refusal, absl::StrCat("the loss is, but not its gradient ",
                                         "for ", ListNames(weights)));
}

absl::Status LossTracer::Blame(const absl::Status& refusal,
                               const Strategy& strategy,
                               const TensorMap& batch) {
  const absl::StatusOr<Sums> sums = Probe(strategy, batch);
  return sums.ok() ? WithCause(refusal, DescribeOrigin(*sums)) : refusal;
}

// The probes go last, because random values depend on a node's position.
absl::Status LossTracer::AddProbes() {
  ModelBuilder builder(*model_);
  const ModelGraph& graph = model_->graph;
  const std::vector<bool> needed = graph.NodesNeededFor({loss_});
  const bool has_doubles =
      std::ranges::any_of(graph.initializers, [](const Initializer& stored) {
        return stored.tensor.dtype() == DType::kF64;
      });
  const DType dtype = has_doubles ? DType::kF64 : DType::kF32;
  const std::string scale = builder.Constant(Tensor::Scalar(dtype, kScale));
  std::vector<std::pair<std::string, std::string>> probes;
  std::set<std::string> passed = {""};
  const auto probe = [&](const std::string& tensor) {
    if (!passed.insert(tensor).second) return;
    const std::string wide =
        builder.Op("Cast", {tensor}, {{"to", int64_t{OnnxCode(dtype)}}});
    const std::string terms = builder.Op("Mul", {wide, scale});
    probes.emplace_back(
        tensor, builder.Op("ReduceSum", {terms}, {{"keepdims", int64_t{0}}}));
  };
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    if (!needed[i]) continue;
    const ModelNode& node = graph.nodes[i];
    for (const std::string& tensor : node.Reads()) probe(tensor);
    if (GivesContainer(node, builder.opset())) {
      passed.insert(node.outputs.begin(), node.outputs.end());
    }
  }
  probe(loss_);
  ABSL_ASSIGN_OR_RETURN(Model probed, std::move(builder).Build());
  probed_ = std::make_shared<const Model>(std::move(probed));
  probes_ = std::move(probes);
  return absl::OkStatus();
}

absl::StatusOr<LossTracer::Sums> LossTracer::Probe(const Strategy& strategy,
                                                   const TensorMap& batch) {
  if (probed_ == nullptr) ABSL_RETURN_IF_ERROR(AddProbes());
  const size_t per_run =
      std::max(kMinProbesPerRun, (probes_.size() + kMaxRuns - 1) / kMaxRuns);
  std::vector<Session::TaskId>& tasks = tasks_[strategy.parts()];
  TensorMap by_part;
  for (size_t run = 0; run * per_run < probes_.size(); ++run) {
    if (run == tasks.size()) {
      Task task = {.model = probed_, .options = strategy};
      for (const auto& [tensor, sum] :
           absl::MakeConstSpan(probes_).subspan(run * per_run, per_run)) {
        task.outputs.push_back(sum);
      }
      // Training without weights computes in the same precision as the step.
      task.training = Training{.loss = task.outputs.back(), .checked = false};
      ABSL_ASSIGN_OR_RETURN(const Session::TaskId id,
                            session_.AddTask(std::move(task)));
      tasks.push_back(id);
    }
    ABSL_ASSIGN_OR_RETURN(TensorMap results, session_.Run(tasks[run], batch));
    by_part.merge(results);
  }

  const auto loss = std::ranges::find_if(
      probes_, [&](const auto& probe) { return probe.first == loss_; });
  const std::vector<double> losses = by_part.at(loss->second).ToDoubles();
  const auto part = std::ranges::find_if(losses, Suspicion);
  if (part == losses.end()) return Invalid("each part's loss is finite");
  Sums sums;
  for (const auto& [tensor, sum] : probes_) {
    sums[tensor] = by_part.at(sum).DoubleAt(part - losses.begin());
  }
  return sums;
}

std::string LossTracer::DescribeOrigin(const Sums& sums) const {
  // Of a tensor that is not finite: where its worst values came from.
  struct Trail {
    int suspicion = 0;
    std::string origin;
    int64_t made_by = -1;     // The origin's node, if it has one.
    int64_t first_read = -1;  // The next node on the way.
  };
  const ModelGraph& graph = model_->graph;
  std::map<std::string, Trail> trails;
  for (const auto& [tensor, sum] : sums)
    trails[tensor] = {Suspicion(sum), tensor};
  for (int64_t i = 0; i < std::ssize(graph.nodes); ++i) {
    Trail worst;
    for (const std::string& tensor : graph.nodes[i].Reads()) {
      const Trail& trail = trails[tensor];
      if (std::pair(trail.suspicion, -trail.made_by) >
          std::pair(worst.suspicion, -worst.made_by)) {
        worst = trail;
      }
    }
    if (worst.first_read < 0) worst.first_read = i;
    for (const std::string& tensor : graph.nodes[i].outputs) {
      if (tensor.empty()) continue;
      // What has no probe, such as a sequence, passes on what it was given.
      const int suspicion =
          sums.contains(tensor) ? Suspicion(sums.at(tensor)) : worst.suspicion;
      Trail& trail = trails[tensor];
      trail =
          worst.suspicion > 0 ? worst : Trail{.origin = tensor, .made_by = i};
      trail.suspicion = suspicion;
    }
  }

  const Trail& trail = trails[loss_];
  if (trail.made_by >= 0) {
    return absl::StrCat("the first op to give such a value is ",
                        graph.nodes[trail.made_by].Describe(),
                        ", whose inputs are finite");
  }
  const std::string fault = absl::StrCat(
      "'", trail.origin, "' already holds such a value",
      trail.first_read < 0
          ? ""
          : absl::StrCat(", and the first op to pass it on is ",
                         graph.nodes[trail.first_read].Describe()));
  if (graph.FindInitializer(trail.origin) == nullptr) {
    return absl::StrCat("the input ", fault);
  }
  const absl::StatusOr<Tensor> step = session_.ReadVariable(kStepVariable);
  const bool updated = session_.ReadVariable(trail.origin).ok() && step.ok() &&
                       step->DoubleAt(0) > 0;
  return updated ? absl::StrCat("the weight ", fault, ". ", kWayBack)
                 : absl::StrCat("the model's initializer ", fault);
}

}  // namespace benday
