#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "absl/strings/substitute.h"
#include "core/ir/text.h"
#include "core/plugin/pipeline.h"
#include "core/testing/testing.h"

namespace benday {
namespace {

Program Planned(std::string_view text, const Training* training = nullptr,
                std::optional<int64_t> arena_target = std::nullopt) {
  Program program = {Parse(text)};
  const std::unique_ptr<Backend> backend =
      *(*TestRegistry().GetBackend("reference"))->create(TestRegistry(), {});
  EXPECT_TRUE(
      IsOk(RunPipeline(program, "reference",
                       {TestRegistry(), *backend, training, {arena_target}})));
  if (!program.plan) program.plan.emplace();
  return program;
}

TEST(PlanTest, AChainWorksInOneBuffer) {
  EXPECT_EQ(Planned(R"(graph(x: f32[256]) {
    a = exp(x) b = sin(a) r = reshape(b) shape=[16,16] c = cos(r) return c })")
                .plan->arena_bytes,
            1024);
}

TEST(PlanTest, BuffersAreReusedOnceTheyAreDead) {
  EXPECT_EQ(Planned(R"(graph(x: f32[16,16]) {
    a = matmul(x, x) b = matmul(a, a) c = matmul(b, b) d = matmul(c, c)
    return d })")
                .plan->arena_bytes,
            2048);
}

TEST(PlanTest, TheVerifierFindsAnOverlap) {
  Program program = Planned(R"(graph(x: f32[16]) {
    a = exp(x) b = sin(x) c = add(a, b) return c })");
  const Value a = program.graph->nodes()[0]->output();
  const Value b = program.graph->nodes()[1]->output();
  program.plan->locations[b.id()] = program.plan->Of(a);
  EXPECT_TRUE(
      FailsWith(VerifyPlan(*program.graph, *program.plan), "still needed"));
}

TEST(PlanTest, VariablesThatTradePlacesKeepTheirValues) {
  const Tensor one = Tensor::Scalar(DType::kF32, 1);
  const Tensor two = Tensor::Scalar(DType::kF32, 2);
  const auto results = RunIr(R"(graph(variable a: f32[], variable b: f32[]) {
    return b into a, a into b, a as "old" })",
                             {{"a", one}, {"b", two}});
  ASSERT_TRUE(IsOk(results));
  EXPECT_EQ(*results, (std::vector{two, one, one}));
}

constexpr char kEarlyWrite[] = R"(graph(variable w: f32[4], x: f32[4]) {
  n = neg(w) y = mul(w, x) c = check_finite(y) what="y" return n into w, c })";

TEST(ScheduleTest, AWriteWaitsForReadersAndChecks) {
  EXPECT_TRUE(Rewrites({"schedule"}, kEarlyWrite, R"(
    graph(variable w: f32[4], x: f32[4]) {
      y = mul(w, x) c = check_finite(y) what="y" n = neg(w) return n into w, c })"));
  EXPECT_TRUE(Planned(kEarlyWrite).plan->epilogue.empty());
}

// Layers of matmul, tanh and dropout.
std::string DeepNetwork(int depth, int width) {
  std::string text = absl::Substitute(
      "graph(h0: f32[512,$0], variable w: f32[$0,$0]) {\n", width);
  for (int i = 0; i < depth; ++i) {
    absl::StrAppend(&text, "p", i, " = matmul(h", i, ", w) t", i, " = tanh(p",
                    i, ") h", i + 1, " = dropout(t", i,
                    ", i64[]{7}) ratio=0.1 stream=", i, "\n");
  }
  return absl::StrCat(text, "y = reduce_sum(h", depth,
                      ") axes=[0,1] return y as \"loss\" }");
}

TEST(RecomputeTest, LowersThePeakAndKeepsEveryBit) {
  const std::string text = DeepNetwork(24, 8);
  const Training training = {.loss = "loss", .groups = {{{"w"}}}};
  const TensorMap inputs = RandomInputs(*Parse(text));
  const auto expected = RunIr(text, inputs, {.training = &training});
  ASSERT_TRUE(IsOk(expected));
  const int64_t whole = Planned(text, &training).plan->arena_bytes;
  for (const int64_t target : {whole * 3 / 4, whole / 2, whole / 3}) {
    EXPECT_LE(Planned(text, &training, target).plan->arena_bytes,
              target + whole / 16);
    EXPECT_EQ(RunIr(text, inputs, {.training = &training, .savings = {target}}),
              expected);
  }
}

TEST(RecomputeTest, AddsNoMoreWorkThanTheTargetNeeds) {
  const std::string text = DeepNetwork(8, 256);
  const Training training = {.loss = "loss", .groups = {{{"w"}}}};
  const auto products = [](const Program& program) {
    int count = 0;
    for (const Node* node : program.graph->nodes()) count += node->is("matmul");
    return count;
  };
  const Program whole = Planned(text, &training);
  EXPECT_EQ(products(Planned(text, &training, whole.plan->arena_bytes * 7 / 8)),
            products(whole));
}

TEST(StreamTest, LoadsBeforeReadingAndStoresInPlace) {
  Program program = {Parse(R"(graph(variable a: f32[64], variable b: f32[64]) {
    e = exp(a) s = add(e, b) return s into b })")};
  const std::unique_ptr<Backend> backend =
      *(*TestRegistry().GetBackend("reference"))->create(TestRegistry(), {});
  ASSERT_TRUE(IsOk(RunPipeline(
      program, "reference",
      {TestRegistry(), *backend, nullptr, {.streamed = {"a", "b"}}})));
  EXPECT_EQ(PrintGraph(*program.graph), PrintGraph(*Parse(R"(
    graph(variable a: f32[64]@streaming, variable b: f32[64]@streaming) {
      x = load(a, b) e = exp(x) y = load(b) s = add(e, y) t = store(s)
      return t into b })")));
  EXPECT_EQ(program.plan->streaming_arena_bytes, 0);
}

}  // namespace
}  // namespace benday
