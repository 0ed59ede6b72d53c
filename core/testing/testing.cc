#include "core/testing/testing.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <memory>
#include <random>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/ir/builder.h"
#include "core/ir/text.h"
#include "core/ir/verifier.h"
#include "core/plugin/loader.h"
#include "core/session/pipeline.h"

namespace benday {
namespace {

using testing::AssertionFailure;
using testing::AssertionResult;
using testing::AssertionSuccess;

absl::StatusOr<std::unique_ptr<Backend>> CreateBackend(std::string_view device,
                                                       int threads) {
  ABSL_ASSIGN_OR_RETURN(const BackendDef* def,
                        TestRegistry().GetBackend(device));
  return def->create(TestRegistry(), {.threads = threads});
}

// A graph that has been through the pipeline, ready to run many times.
class TestProgram {
 public:
  absl::Status Compile(std::unique_ptr<Graph> graph,
                       const RunOptions& options) {
    ABSL_ASSIGN_OR_RETURN(backend_,
                          CreateBackend(options.device, options.threads));
    PipelineOptions pipeline;
    for (const PassDef* pass : TestRegistry().Passes(options.device)) {
      if (options.required_passes_only && !pass->required) {
        pipeline.disabled_passes.push_back(pass->name);
      }
    }
    program_.graph = std::move(graph);
    ABSL_RETURN_IF_ERROR(
        RunPipeline(program_, options.device,
                    {TestRegistry(), *backend_, options.training,
                     options.savings, options.strategy},
                    pipeline));
    ABSL_ASSIGN_OR_RETURN(executable_, backend_->Compile(program_));
    return absl::OkStatus();
  }

  const Graph& graph() const { return *program_.graph; }

  absl::StatusOr<std::vector<Tensor>> Run(const TensorMap& inputs) const {
    std::vector<Tensor> parameters;
    for (Value parameter : graph().parameters()) {
      const auto given = inputs.find(parameter.name());
      if (given == inputs.end() || given->second.dtype() != parameter.dtype() ||
          given->second.shape() != parameter.shape()) {
        return Invalid("the test gives no ", parameter.type().ToString(),
                       " for '", parameter.name(), "'");
      }
      ABSL_ASSIGN_OR_RETURN(parameters.emplace_back(), given->second.Clone());
    }
    std::vector<Tensor> results;
    for (const Result& result : graph().results()) {
      if (result.tied_to) {
        results.push_back(parameters[result.tied_to.index()]);
      } else {
        ABSL_ASSIGN_OR_RETURN(results.emplace_back(),
                              Tensor::Zeros(result.value.type()));
      }
    }
    ABSL_ASSIGN_OR_RETURN(
        Tensor arena,
        Tensor::Zeros({DType::kU8, {executable_->arena_bytes()}}));
    // NaNs, to catch a kernel that reads what it has not written.
    std::memset(arena.mutable_data(), 0xFF, arena.bytes());
    ABSL_ASSIGN_OR_RETURN(
        Tensor streaming_arena,
        Tensor::Zeros({DType::kU8, {executable_->streaming_arena_bytes()}}));
    ABSL_RETURN_IF_ERROR(executable_->Run(
        {Pointers(parameters), Pointers(results), arena.mutable_data(),
         streaming_arena.mutable_data()}));
    return results;
  }

 private:
  static std::vector<void*> Pointers(std::vector<Tensor>& tensors) {
    std::vector<void*> pointers;
    pointers.reserve(tensors.size());
    for (Tensor& tensor : tensors) pointers.push_back(tensor.mutable_data());
    return pointers;
  }

  std::unique_ptr<Backend> backend_;
  Program program_;
  std::unique_ptr<Executable> executable_;
};

TensorMap CompleteInputs(std::string_view text, TensorMap inputs) {
  inputs.merge(RandomInputs(*Parse(text)));
  return inputs;
}

// The graph with one result, "loss": a random weighted sum of its f64 results.
absl::StatusOr<std::unique_ptr<Graph>> WithProjection(std::string_view text) {
  ABSL_ASSIGN_OR_RETURN(auto graph, ParseGraph(TestRegistry(), text));
  Builder b(TestRegistry(), *graph);
  Value loss = b.Constant(Tensor::Of<double>({1, 1}, {0}));
  uint32_t seed = 1000;
  for (const Result& result : graph->results()) {
    if (result.value.dtype() != DType::kF64) continue;
    const int64_t size = result.value.size();
    Value row = b.Emit("reshape", {result.value}, {{"shape", Ints{1, size}}});
    Value weights = b.Constant(RandomTensor({DType::kF64, {size, 1}}, ++seed));
    loss = b.Emit("add", {loss, b.Emit("matmul", {row, weights})});
  }
  ABSL_RETURN_IF_ERROR(b.status());
  graph->SetResults({{loss, "loss"}});
  return graph;
}

absl::StatusOr<Tensor> CentralDifferences(const TestProgram& forward,
                                          TensorMap inputs,
                                          const std::string& name) {
  constexpr double kStep = 1e-6;
  ABSL_ASSIGN_OR_RETURN(inputs[name], inputs[name].Clone());
  ABSL_ASSIGN_OR_RETURN(Tensor slopes, Tensor::Zeros(inputs[name].type()));
  for (int64_t i = 0; i < slopes.size(); ++i) {
    double& element = inputs[name].mutable_values<double>()[i];
    const double middle = element;
    for (const double direction : {1.0, -1.0}) {
      element = middle + direction * kStep;
      ABSL_ASSIGN_OR_RETURN(const auto results, forward.Run(inputs));
      slopes.mutable_values<double>()[i] +=
          direction * results[0].DoubleAt(0) / (2 * kStep);
    }
    element = middle;
  }
  return slopes;
}

absl::Status CompareGradients(std::string_view text, const TensorMap& inputs) {
  ABSL_ASSIGN_OR_RETURN(auto graph, WithProjection(text));
  Training training = {.loss = "loss", .groups = {{}}};
  std::vector<std::string>& weights = training.groups[0].weights;
  for (Value parameter : graph->parameters()) {
    if (parameter.dtype() == DType::kF64) weights.push_back(parameter.name());
  }
  if (weights.empty()) return Invalid("the graph has no f64 parameter");
  TestProgram backward;
  ABSL_RETURN_IF_ERROR(
      backward.Compile(std::move(graph), {.training = &training}));
  ABSL_ASSIGN_OR_RETURN(const auto results, backward.Run(inputs));

  TestProgram forward;
  ABSL_ASSIGN_OR_RETURN(graph, WithProjection(text));
  ABSL_RETURN_IF_ERROR(
      forward.Compile(std::move(graph), {.required_passes_only = true}));
  for (const std::string& name : weights) {
    ABSL_ASSIGN_OR_RETURN(const Tensor expected,
                          CentralDifferences(forward, inputs, name));
    ABSL_ASSIGN_OR_RETURN(Tensor actual, Tensor::Zeros(expected.type()));
    for (size_t i = 0; i < results.size(); ++i) {
      if (backward.graph().results()[i].name == GradientName(name)) {
        actual = results[i];
      }
    }
    if (const AssertionResult near = IsNear(actual, expected, 1e-6); !near) {
      return Invalid("the gradient of '", name, "': ", near.message());
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> AfterPasses(const std::vector<std::string>& passes,
                                        std::string_view text,
                                        std::string_view device,
                                        const Training* training,
                                        const Strategy& strategy) {
  Program program;
  ABSL_ASSIGN_OR_RETURN(program.graph, ParseGraph(TestRegistry(), text));
  ABSL_ASSIGN_OR_RETURN(const auto backend, CreateBackend(device, 0));
  for (const std::string& name : passes) {
    ABSL_ASSIGN_OR_RETURN(const PassDef* pass, TestRegistry().GetPass(name));
    ABSL_RETURN_IF_ERROR(
        pass->run(program, {TestRegistry(), *backend, training, {}, strategy})
            .status());
    ABSL_RETURN_IF_ERROR(Verify(*program.graph));
  }
  return PrintGraph(*program.graph, {.origins = false});
}

}  // namespace

Registry& TestRegistry() {
  static Registry* const kRegistry = [] {
    auto* registry = new Registry();
    EXPECT_TRUE(IsOk(LoadLinkedPlugins(*registry)));
    return registry;
  }();
  return *kRegistry;
}

std::unique_ptr<Graph> Parse(std::string_view text) {
  auto graph = ParseGraph(TestRegistry(), text);
  if (graph.ok()) return *std::move(graph);
  ADD_FAILURE() << graph.status().message() << "\nin\n" << text;
  return std::make_unique<Graph>();
}

AssertionResult IsOk(const absl::Status& status) {
  if (status.ok()) return AssertionSuccess();
  return AssertionFailure() << status.message();
}

AssertionResult FailsWith(const absl::Status& status,
                          std::string_view message_part) {
  if (status.ok()) return AssertionFailure() << "it succeeded";
  if (status.message().find(message_part) != std::string_view::npos) {
    return AssertionSuccess();
  }
  return AssertionFailure() << "the message is: " << status.message();
}

AssertionResult IsNear(const Tensor& actual, const Tensor& expected,
                       double tolerance) {
  if (actual.type() != expected.type()) {
    return AssertionFailure() << "the type is " << actual.type().ToString()
                              << ", not " << expected.type().ToString();
  }
  // Doubles cannot tell all 64-bit integers apart.
  const bool exact = !IsFloat(actual.dtype());
  const std::vector<double> got = actual.ToDoubles();
  const std::vector<double> want = expected.ToDoubles();
  for (size_t i = 0; i < got.size(); ++i) {
    if (got[i] == want[i] || (std::isnan(got[i]) && std::isnan(want[i]))) {
      continue;
    }
    if (exact || !std::isfinite(want[i]) ||
        !(std::abs(got[i] - want[i]) <=
          tolerance * std::max(1.0, std::abs(want[i])))) {
      return AssertionFailure()
             << "element " << i << " of " << actual.type().ToString() << " is "
             << got[i] << ", not " << want[i];
    }
  }
  if (exact && actual != expected) {
    return AssertionFailure() << "the low bits of an element differ";
  }
  return AssertionSuccess();
}

AssertionResult Rewrites(const std::vector<std::string>& passes,
                         std::string_view before, std::string_view after,
                         std::string_view device, const Training* training,
                         const Strategy& strategy) {
  const auto actual = AfterPasses(passes, before, device, training, strategy);
  if (!actual.ok()) return IsOk(actual);
  const std::string expected = PrintGraph(*Parse(after), {.origins = false});
  if (*actual == expected) return AssertionSuccess();
  return AssertionFailure() << "got\n"
                            << *actual << "but expected\n"
                            << expected;
}

Tensor RandomTensor(const TensorType& type, uint32_t seed, double low,
                    double high) {
  std::mt19937 generator(seed);
  std::uniform_real_distribution<double> uniform(low, high);
  std::vector<double> values(type.size());
  for (double& value : values) {
    value = uniform(generator);
    if (!IsFloat(type.dtype)) value = std::floor(value);
  }
  return *Tensor::Of<double>(type.shape, values).Cast(type.dtype);
}

TensorMap RandomInputs(const Graph& graph, double low, double high) {
  TensorMap inputs;
  for (Value parameter : graph.parameters()) {
    const uint32_t seed = parameter.index() + 1;
    inputs[parameter.name()] =
        IsFloat(parameter.dtype())
            ? RandomTensor(parameter.type(), seed, low, high)
            : RandomTensor(parameter.type(), seed, 0, 3);
  }
  return inputs;
}

absl::StatusOr<std::vector<Tensor>> RunIr(std::string_view text,
                                          const TensorMap& inputs,
                                          const RunOptions& options) {
  ABSL_ASSIGN_OR_RETURN(auto graph, ParseGraph(TestRegistry(), text));
  TestProgram program;
  ABSL_RETURN_IF_ERROR(program.Compile(std::move(graph), options));
  return program.Run(inputs);
}

AssertionResult MatchesReference(std::string_view text,
                                 const RunOptions& options, double tolerance,
                                 const TensorMap& inputs) {
  const TensorMap all = CompleteInputs(text, inputs);
  const auto expected = RunIr(
      text, all, {.training = options.training, .required_passes_only = true});
  if (!expected.ok()) return IsOk(expected) << " (on reference)\nin " << text;
  const auto actual = RunIr(text, all, options);
  if (!actual.ok()) return IsOk(actual) << "\nin " << text;
  if (actual->size() != expected->size()) {
    return AssertionFailure() << "the number of results differs\nin " << text;
  }
  for (size_t i = 0; i < actual->size(); ++i) {
    if (auto near = IsNear((*actual)[i], (*expected)[i], tolerance); !near) {
      return near << " in result " << i << " of " << text;
    }
  }
  return AssertionSuccess();
}

AssertionResult GradientsMatchDifferences(std::string_view text,
                                          const TensorMap& inputs) {
  return IsOk(CompareGradients(text, CompleteInputs(text, inputs)))
         << "\nin " << text;
}

}  // namespace benday
