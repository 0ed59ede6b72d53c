#include "core/testing/testing.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <memory>
#include <random>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/ir/text.h"
#include "core/ir/verifier.h"
#include "core/plugin/loader.h"
#include "core/testing/test_program.h"

namespace benday {
namespace {

using testing::AssertionFailure;
using testing::AssertionResult;
using testing::AssertionSuccess;

TensorMap CompleteInputs(std::string_view text, TensorMap inputs) {
  inputs.merge(RandomInputs(*Parse(text)));
  return inputs;
}

absl::StatusOr<std::unique_ptr<Graph>> Projected(std::string_view text) {
  ABSL_ASSIGN_OR_RETURN(auto graph, ParseGraph(TestRegistry(), text));
  ABSL_RETURN_IF_ERROR(Project(*graph, DType::kF64));
  return graph;
}

absl::Status CompareGradients(std::string_view text, const TensorMap& inputs) {
  ABSL_ASSIGN_OR_RETURN(auto graph, Projected(text));
  ABSL_ASSIGN_OR_RETURN(
      const TensorMap actual,
      Differentiate(std::move(graph), DType::kF64, inputs, {}));
  ABSL_ASSIGN_OR_RETURN(graph, Projected(text));
  ABSL_ASSIGN_OR_RETURN(
      const TensorMap expected,
      CentralDifferences(std::move(graph), DType::kF64, inputs, "reference"));
  for (const auto& [name, slopes] : expected) {
    if (const auto near = IsNear(actual.at(name), slopes, 1e-6); !near) {
      return Invalid("the gradient of '", name, "': ", near.message());
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> AfterPasses(const std::vector<std::string>& passes,
                                        std::string_view text,
                                        std::string_view device,
                                        const Training* training,
                                        const Extensions& options) {
  Program program;
  ABSL_ASSIGN_OR_RETURN(program.graph, ParseGraph(TestRegistry(), text));
  ABSL_ASSIGN_OR_RETURN(const auto backend, CreateBackend(device));
  for (const std::string& name : passes) {
    ABSL_ASSIGN_OR_RETURN(const PassDef* pass, TestRegistry().GetPass(name));
    ABSL_RETURN_IF_ERROR(
        pass->run(program, {TestRegistry(), *backend, training, {}, options})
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
                         const Extensions& options) {
  const auto actual = AfterPasses(passes, before, device, training, options);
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
