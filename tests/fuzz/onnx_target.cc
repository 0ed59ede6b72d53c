#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/model/import.h"
#include "core/model/onnx_file.h"
#include "core/testing/testing.h"
#include "frontend/runner.h"
#include "frontend/trainer.h"
#include "tests/fuzz/targets.h"

namespace benday::fuzz {
namespace {

// Large ones are placeholders, which are enough to compile for.
TensorMap InputsFor(const std::vector<ValueInfo>& declared) {
  constexpr int64_t kMaxElements = 4096;
  constexpr int64_t kOpenSize = 2;
  TensorMap inputs;
  for (const ValueInfo& input : declared) {
    TensorType type = {input.dtype.value_or(DType::kF32)};
    for (const Dim& dim : input.shape.value_or(std::vector<Dim>())) {
      type.shape.push_back(dim.is_fixed() ? dim.size : kOpenSize);
    }
    inputs[input.name] = type.Validate().ok() && type.size() <= kMaxElements
                             ? RandomTensor(type, inputs.size(), 0, 2)
                             : Tensor::Placeholder(type);
  }
  return inputs;
}

absl::StatusOr<bool> RunsQuickly(const Model& model, const TensorMap& inputs) {
  const Variables variables = Counters();
  ImportOptions options = {.variables = &variables};
  for (const ValueInfo& output : model.graph.outputs) {
    options.outputs.push_back(output.name);
  }
  ABSL_ASSIGN_OR_RETURN(const Imported imported,
                        Import(TestRegistry(), model, inputs, options));
  return IsQuick(*imported.graph);
}

absl::Status Infer(Model model, const TensorMap& inputs, bool runs,
                   const SessionOptions& options) {
  ABSL_ASSIGN_OR_RETURN(
      Runner runner, Runner::Create(TestRegistry(), std::move(model), options));
  return runs ? runner.Run(inputs).status() : runner.Plan(inputs).status();
}

absl::StatusOr<std::string> SumOfFirst(ModelBuilder& builder,
                                       const std::vector<std::string>& names) {
  if (names.empty()) return Invalid("the model has no output");
  return builder.Op("ReduceSum", {names[0]});
}

absl::Status Train(Model model, const TensorMap& inputs, bool runs,
                   const SessionOptions& session) {
  TrainerOptions options = {.loss = LossFunction(SumOfFirst),
                            .optimizer = {"sgd", {{"lr", 0.1}}},
                            .session = session};
  // Few of the seeds' initializers look like weights.
  options.weights.train.emplace();
  for (const Initializer& stored : model.graph.initializers) {
    if (IsFloat(stored.tensor.dtype()) && !stored.tensor.shape().empty()) {
      options.weights.train->push_back(stored.name);
    }
  }
  ABSL_ASSIGN_OR_RETURN(
      const std::unique_ptr<Trainer> trainer,
      Trainer::Create(TestRegistry(), std::move(model), options));
  return runs ? trainer->Step(inputs).status() : trainer->Plan(inputs).status();
}

}  // namespace

absl::Status TryOnnx(std::string_view bytes) {
  absl::StatusOr<Model> model = ParseOnnx(bytes);
  if (!model.ok()) return UnlessRefused(model.status());
  ABSL_ASSIGN_OR_RETURN(const std::string written, SerializeOnnx(*model));
  ABSL_RETURN_IF_ERROR(InContext("once written", ParseOnnx(written).status()));

  const TensorMap inputs = InputsFor(model->graph.RequiredInputs());
  const absl::StatusOr<bool> runs = RunsQuickly(*model, inputs);
  if (!runs.ok()) return UnlessRefused(runs.status());
  // The length chooses, so that an input is a plain model and always repeats.
  const SessionOptions options = {.device = PickDevice(bytes.size() / 2),
                                  .threads = 1};
  if (bytes.size() % 2 == 0) {
    const absl::Status trained = Train(*model, inputs, *runs, options);
    if (!absl::IsInvalidArgument(trained)) return UnlessRefused(trained);
  }
  return UnlessRefused(Infer(*std::move(model), inputs, *runs, options));
}

}  // namespace benday::fuzz
