#include <memory>
#include <optional>
#include <string>

#include "core/plugin/pipeline.h"
#include "core/testing/testing.h"

namespace benday {
namespace {

constexpr char kLookup[] =
    R"(graph(variable w: f32[1000,3], i: i64[2,3], x: f32[2,3,3]) {
  rows = gather(w, i) axis=0
  p = mul(rows, x)
  y = reduce_sum(p) axes=[0,1,2]
  return y as "loss" })";

Training Adam(std::optional<double> clip_norm) {
  Training training = {
      .loss = "loss", .groups = {{{"w"}}}, .optimizer = "adamw"};
  if (clip_norm) training.clip_groups = {{{"w"}, *clip_norm}};
  return training;
}

Program Compiled(const Training& training) {
  Program program = {Parse(kLookup)};
  const std::unique_ptr<Backend> backend =
      *(*TestRegistry().GetBackend("cpu"))->create(TestRegistry(), {});
  EXPECT_TRUE(
      IsOk(RunPipeline(program, "cpu", {TestRegistry(), *backend, &training})));
  return program;
}

TEST(SparseUpdatesTest, GiveTheDenseResultWithoutATableOfGradients) {
  for (const Training& training : {Adam(std::nullopt), Adam(0.1)}) {
    const Program program = Compiled(training);
    ASSERT_TRUE(program.plan);
    EXPECT_LT(program.plan->arena_bytes, 1000 * 3 * sizeof(float));

    // Repeated, negative and out of range; the state and the settings are
    // random.
    TensorMap inputs = RandomInputs(*program.graph, 0.1, 0.9);
    inputs["i"] = Tensor::Of<int64_t>({2, 3}, {999, 5, -1, 5000, 5, 0});
    EXPECT_TRUE(MatchesReference(
        kLookup, {.device = "cpu", .training = &training}, 1e-6, inputs));
  }
}

}  // namespace
}  // namespace benday
