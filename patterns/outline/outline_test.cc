#include <memory>
#include <string>
#include <string_view>

#include "absl/strings/substitute.h"
#include "core/plugin/pipeline.h"
#include "core/testing/testing.h"
#include "patterns/strategy/strategy.h"

namespace benday {
namespace {

Strategy Above(double threshold) { return {.outline_threshold = threshold}; }

Program Compiled(std::string_view text, const Strategy& strategy,
                 const Training* training = nullptr) {
  Program program = {Parse(text)};
  const std::unique_ptr<Backend> backend =
      *(*TestRegistry().GetBackend("reference"))->create(TestRegistry(), {});
  EXPECT_TRUE(
      IsOk(RunPipeline(program, "reference",
                       {TestRegistry(), *backend, training, {}, strategy})));
  return program;
}

// The ops in order, with those of regions in brackets.
std::string Ops(const Graph& graph) {
  std::string text;
  for (const Node* node : graph.nodes()) {
    absl::StrAppend(&text, text.empty() ? "" : " ", node->op());
    for (const Region& region : node->regions()) {
      absl::StrAppend(&text, "(", Ops(*region), ")");
    }
  }
  return text;
}

std::string Outlined(std::string_view text, double threshold = 1) {
  EXPECT_TRUE(
      MatchesReference(text, {.device = "cpu", .options = Above(threshold)}));
  return Ops(*Compiled(text, Above(threshold)).graph);
}

TEST(OutlineTest, SharesLayersAndPassesConstantsThatDiffer) {
  EXPECT_TRUE(Rewrites({"outline"},
                       R"(graph(x: f32[2,2], v: f32[2,2], w: f32[2,2]) {
    a = matmul(x, v)
    b = mul(a, f32[]{2})
    c = add(b, f32[]{1})
    d = matmul(c, w)
    e = mul(d, f32[]{3})
    f = add(e, f32[]{1})
    return f })",
                       R"(graph(x: f32[2,2], v: f32[2,2], w: f32[2,2]) {
    c = call(x, v, f32[]{2}) graph(p0: f32[2,2], p1: f32[2,2], p2: f32[]) {
      a = matmul(p0, p1)
      b = mul(a, p2)
      c = add(b, f32[]{1})
      return c }
    f = call(c, w, f32[]{3}) graph(p0: f32[2,2], p1: f32[2,2], p2: f32[]) {
      a = matmul(p0, p1)
      b = mul(a, p2)
      c = add(b, f32[]{1})
      return c }
    return f })",
                       "reference", nullptr, Above(1)));
}

TEST(OutlineTest, NeedsMoreWorthThanTheThreshold) {
  constexpr char kText[] = R"(graph(x: f32[2]) {
    a = tanh(x)
    b = tanh(a)
    return b })";
  EXPECT_EQ(Outlined(kText, 0.1), "tanh tanh");
  EXPECT_EQ(Outlined(kText, -1), "call(tanh) call(tanh)");
}

TEST(OutlineTest, StopsWhereTheWiringDiffers) {
  EXPECT_EQ(Outlined(R"(graph(x: f32[2,2], w: f32[2,2]) {
    a = matmul(x, w)
    b = sub(a, x)
    c = matmul(b, w)
    d = sub(x, c)
    return d })"),
            "call(matmul) sub call(matmul) sub");
}

TEST(OutlineTest, SharesNothingBetweenDevices) {
  constexpr char kText[] = R"(graph(x: f32[2,2]) {
    a = matmul(x, x) {device=0}
    b = matmul(a, a) {device=1}
    return b })";
  EXPECT_TRUE(
      Rewrites({"outline"}, kText, kText, "reference", nullptr, Above(1)));
}

TEST(OutlineTest, GivesEachSliceOfAProductItsOwnCall) {
  EXPECT_EQ(Outlined(R"(graph(x: f32[4,2], w: f32[2,3]) {
    y = sliced_matmul(x, w) cut="m" slices=4
    return y })"),
            "slice call(matmul) slice call(matmul) slice call(matmul) "
            "slice call(matmul) concat");
}

TEST(OutlineTest, LeavesOutViewsThatOthersReadAndWritesInPlace) {
  EXPECT_EQ(
      Outlined(R"(graph(x: f32[2,2], variable v: f32[4], variable w: f32[4]) {
    a = matmul(x, x)
    b = reshape(a) shape=[4]
    c = add(v, b)
    d = matmul(a, x)
    e = reshape(d) shape=[4]
    f = add(w, e)
    return c into v, f into w })"),
      "call(matmul) reshape add call(matmul) reshape add");
}

TEST(OutlineTest, SharesARegionWithTheBodyOfALoop) {
  constexpr char kText[] = R"(graph(x: f32[2,2]) {
    a = matmul(x, x)
    b = loop(a, x) count=3 graph(i: i64[], p: f32[2,2], x: f32[2,2]) {
      q = matmul(p, x)
      next = add(p, q)
      return next into p }
    return b })";
  EXPECT_EQ(Outlined(kText), "call(matmul) loop(call(matmul) add)");
  const Program program = Compiled(kText, Above(1));
  const Graph& body = *program.graph->last_node()->regions()[0];
  EXPECT_EQ(program.graph->first_node()->regions(),
            body.first_node()->regions());
}

// Layers that each keep several large values for the backward pass.
std::string Network(int layers, Training& training) {
  std::string parameters;
  std::string nodes;
  training = {.loss = "loss", .groups = {{}}};
  for (int i = 0; i < layers; ++i) {
    training.groups[0].weights.push_back(absl::StrCat("w", i));
    absl::SubstituteAndAppend(&parameters, ", variable w$0: f32[4,4]", i);
    absl::SubstituteAndAppend(&nodes, R"(
      a$0 = matmul(x$0, w$0)
      b$0 = sin(a$0)
      c$0 = cos(b$0)
      d$0 = sin(c$0)
      x$1 = tanh(d$0))",
                              i, i + 1);
  }
  return absl::Substitute(R"(graph(x0: f32[8192,4]$0) { $1
    loss = reduce_sum(x$2) axes=[0,1]
    return loss as "loss" })",
                          parameters, nodes, layers);
}

TEST(OutlineTest, KeepsGradientsAndNearlyThePeak) {
  for (const int layers : {2, 12}) {
    Training training;
    const std::string text = Network(layers, training);
    const Program plain = Compiled(text, {}, &training);
    const Program outlined = Compiled(text, Above(1), &training);
    if (!plain.plan || !outlined.plan) FAIL() << "there is no plan";
    EXPECT_LT(outlined.graph->nodes().size(), plain.graph->nodes().size());
    EXPECT_LE(outlined.plan->arena_bytes, plain.plan->arena_bytes * 4 / 3);
    EXPECT_TRUE(
        MatchesReference(text, {.training = &training, .options = Above(1)}));
  }
}

}  // namespace
}  // namespace benday
