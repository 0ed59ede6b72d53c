#include "backends/conformance/conformance.h"

#include <cmath>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_replace.h"
#include "backends/conformance/cases.h"
#include "core/testing/test_program.h"
#include "core/testing/testing.h"

namespace benday {
namespace {

Tensor Floats(const std::vector<float>& values) {
  return Tensor::Of<float>({std::ssize(values)}, values);
}

// Without optional passes, nothing is folded before the backend sees it.
RunOptions Unoptimized(const std::string& device) {
  return {.device = device, .required_passes_only = true};
}

// A network with most kinds of layer. Its loss is of the labels `l`.
constexpr std::string_view kNetwork = R"(
    graph(x: f32[4,2,5], f: f32[3,2,3], w: f32[15,6], g: f32[6], l: i64[4]) {
  c = conv(x, f) strides=[1] dilations=[1] pads_before=[1] pads_after=[1] groups=1
  r = relu(c)
  flat = reshape(r) shape=[4,15]
  h = matmul(flat, w)
  n, mean, inverse = layer_norm(h, g, g) epsilon=0.01
  a = gelu(n)
  d = dropout(a, i64[]{7}) ratio=0.2 stream=1
  losses = cross_entropy(d, l)
  sum = reduce_sum(losses) axes=[0]
  return sum as "loss" })";

TEST_P(BackendConformance, GivesKnownValues) {
  for (const auto& [nodes, expected] : KnownValues()) {
    const auto results =
        RunIr(absl::StrCat("graph() { ", nodes, "\nreturn y, ", expected, "}"),
              {}, Unoptimized(GetParam()));
    EXPECT_TRUE(results.ok() ? IsNear(results->at(0), results->at(1), 1e-5)
                             : IsOk(results))
        << nodes;
  }
}

TEST_P(BackendConformance, MatchesReferenceOnEachOp) {
  for (const std::string& text : ComparedGraphs()) {
    EXPECT_TRUE(MatchesReference(text, Unoptimized(GetParam()), 1e-4));
    EXPECT_TRUE(
        MatchesReference(text, {.device = GetParam(), .threads = 2}, 1e-4));
  }
}

TEST_P(BackendConformance, GradientsMatchDifferences) {
  const std::string wide = absl::StrReplaceAll(kNetwork, {{"f32", "f64"}});
  const auto expected = CentralDifferences(
      Parse(wide), DType::kF64, RandomInputs(*Parse(wide)), "reference");
  const auto actual =
      Differentiate(Parse(kNetwork), DType::kF32,
                    RandomInputs(*Parse(kNetwork)), {.device = GetParam()});
  ASSERT_TRUE(IsOk(expected));
  ASSERT_TRUE(IsOk(actual));
  for (const auto& [name, slopes] : *expected) {
    EXPECT_TRUE(IsNear(actual->at(name), *slopes.Cast(DType::kF32), 1e-4))
        << name;
  }
}

TEST_P(BackendConformance, RepeatsItsBitsAndLeavesItsInputs) {
  const Training training = {.loss = "loss", .groups = {{{"f", "w", "g"}}}};
  const RunOptions options = {.device = GetParam(), .training = &training};
  TestProgram program;
  ASSERT_TRUE(IsOk(program.Compile(Parse(kNetwork), options)));
  const TensorMap inputs = RandomInputs(program.graph());
  const auto expected = RunIr(kNetwork, inputs, options);
  ASSERT_TRUE(IsOk(expected));
  std::vector<Tensor> parameters;
  for (Value parameter : program.graph().parameters()) {
    parameters.push_back(*inputs.at(parameter.name()).Clone());
  }
  for (int run = 0; run < 2; ++run) {
    EXPECT_TRUE(program.RunInPlace(parameters) == expected);
  }
  for (Value parameter : program.graph().parameters()) {
    EXPECT_TRUE(parameters[parameter.index()] == inputs.at(parameter.name()));
  }
}

TEST_P(BackendConformance, ReadsVariablesBeforeItWritesThem) {
  TestProgram program;
  ASSERT_TRUE(IsOk(
      program.Compile(Parse(R"(graph(variable a: f32[1], variable b: f32[1]) {
    sum = add(a, b)
    return b into a, sum into b })"),
                      {.device = GetParam()})));
  std::vector<Tensor> fibonacci = {Floats({0}), Floats({1})};
  for (int run = 0; run < 10; ++run) {
    ASSERT_TRUE(IsOk(program.RunInPlace(fibonacci)));
  }
  EXPECT_TRUE(IsNear(fibonacci[0], Floats({55}), 0));
  EXPECT_TRUE(IsNear(fibonacci[1], Floats({89}), 0));
}

TEST_P(BackendConformance, ARefusedRunChangesNothing) {
  TestProgram program;
  ASSERT_TRUE(IsOk(
      program.Compile(Parse(R"(graph(variable w: f32[2], x: f32[2], i: i64[1]) {
    checked = check_finite(x) what="the input"
    label = check_range(i) low=0 high=3 what="label"
    next = add(w, checked)
    return label, next into w })"),
                      {.device = GetParam()})));
  const Tensor w = Floats({1, 2});
  const auto run = [&](float x, int64_t label) {
    std::vector<Tensor> parameters = {w, Floats({1, x}),
                                      Tensor::Of<int64_t>({1}, {label})};
    return program.RunInPlace(parameters);
  };
  EXPECT_TRUE(FailsWith(run(NAN, 0), "the input"));
  EXPECT_TRUE(FailsWith(run(1, 3), "label"));
  EXPECT_TRUE(IsNear(w, Floats({1, 2}), 0));
  EXPECT_TRUE(IsOk(run(1, 2)));
  EXPECT_TRUE(IsNear(w, Floats({2, 3}), 0));
}

TEST_P(BackendConformance, RunsReplicasTogether) {
  TestProgram program;
  ASSERT_TRUE(IsOk(program.Compile(Parse(R"(graph(x: f32[3]) {
    sum = all_reduce(x) replicas=2
    piece = reduce_scatter(x) replicas=2
    own = shard(x) replicas=2
    whole = all_gather(own) replicas=2 shape=[3]
    return sum, piece, whole })"),
                                   {.device = GetParam(), .replicas = 2})));
  std::vector<Tensor> parameters = {Floats({1, 2, 3}), Floats({10, 20, 30})};
  const auto results = program.RunInPlace(parameters);
  ASSERT_TRUE(IsOk(results));
  const std::vector<std::vector<float>> expected = {
      {11, 22, 33}, {11, 22}, {1, 2, 30}, {11, 22, 33}, {33, 0}, {1, 2, 30}};
  for (size_t i = 0; i < expected.size(); ++i) {
    EXPECT_TRUE(IsNear(results->at(i), Floats(expected[i]), 0)) << i;
  }
}

TEST_P(BackendConformance, RefusesOptionsThatItLacks) {
  EXPECT_TRUE(FailsWith(CreateBackend(GetParam(), {.variant = "unheard_of"}),
                        "unheard_of"));
  EXPECT_TRUE(
      FailsWith(CreateBackend(GetParam(), {.settings = {{"unheard_of", 1}}}),
                "unheard_of"));
}

}  // namespace
}  // namespace benday
