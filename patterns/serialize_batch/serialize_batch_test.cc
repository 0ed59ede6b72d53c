#include <algorithm>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "core/plugin/pipeline.h"
#include "core/testing/testing.h"
#include "patterns/strategy/strategy.h"

namespace benday {
namespace {

constexpr char kPass[] = "serialize_batch";

Strategy Slices(int64_t count) { return {.batch_slices = count}; }

// How many nodes of that op the pass alone leaves.
int64_t CountAfter(std::string_view text, std::string_view op,
                   const Strategy& strategy = Slices(2)) {
  Program program = {Parse(text)};
  const std::unique_ptr<Backend> backend =
      *(*TestRegistry().GetBackend("reference"))->create(TestRegistry(), {});
  EXPECT_TRUE(IsOk(
      (*TestRegistry().GetPass(kPass))
          ->run(program, {TestRegistry(), *backend, nullptr, {}, strategy})));
  return std::ranges::count(program.graph->nodes(), op, &Node::op);
}

void ExpectPlainResults(std::string_view text,
                        const Training* training = nullptr) {
  for (const char* device : {"reference", "cpu"}) {
    EXPECT_TRUE(MatchesReference(
        text, {.device = device, .training = training, .options = Slices(2)}))
        << device;
  }
}

TEST(SerializeBatchTest, RunsSliceAfterSliceAndAddsSums) {
  EXPECT_TRUE(Rewrites({kPass}, R"(graph(x: f32[4,3], variable w: f32[3,2]) {
    y = matmul(x, w)
    sum = reduce_sum(y) axes=[0]
    return y, sum })",
                       R"(graph(x: f32[4,3], variable w: f32[3,2]) {
    x0 = slice(x) starts=[0,0] sizes=[2,3] steps=[1,1]
    y0 = matmul(x0, w)
    sum0 = reduce_sum(y0) axes=[0]
    x1 = slice(x) starts=[2,0] sizes=[2,3] steps=[1,1]
    y1 = matmul(x1, w)
    sum1 = reduce_sum(y1) axes=[0]
    y = concat(y0, y1) axis=0
    sum = add(sum0, sum1)
    return y, sum })",
                       "reference", nullptr, Slices(2)));
}

TEST(SerializeBatchTest, FollowsTheBatchThroughAnEncoder) {
  constexpr char kText[] = R"(graph(ids: i64[4,3], labels: i64[4], key: i64[],
      mask: f32[1,1,3,3], variable table: f32[5,4], variable w: f32[4,4],
      variable scale: f32[4]) {
    checked = check_range(ids) low=0 high=5 what="index"
    x = gather(table, checked) axis=0
    rows = reshape(x) shape=[12,4]
    projected = sliced_matmul(rows, w) cut="m" slices=4
    q = reshape(projected) shape=[4,3,2,2]
    a = attention(q, q, q, mask, key) scale=0.5 ratio=0.25 stream=1
    merged = reshape(a) shape=[4,3,4]
    dropped = dropout(merged, key) ratio=0.5 stream=2
    noise = random(key) stream=3 shape=[4,3,4]
    noisy = add(dropped, noise)
    n, mean, deviation = layer_norm(noisy, scale, scale) epsilon=0.1
    t = transpose(n) perm=[1,0,2]
    both = concat(t, t) axis=2
    first = slice(both) starts=[1,0,2] sizes=[1,4,5] steps=[1,1,1]
    logits = reshape(first) shape=[4,5]
    losses = cross_entropy(logits, labels)
    loss = reduce_sum(losses) axes=[0]
    return loss as "loss" })";
  EXPECT_EQ(CountAfter(kText, "cross_entropy"), 2);
  EXPECT_EQ(CountAfter(kText, "random"), 2);
  EXPECT_EQ(CountAfter(kText, "concat"), 2);  // The model's own.
  const Training training = {.loss = "loss",
                             .groups = {{{"table", "w", "scale"}}}};
  ExpectPlainResults(kText, &training);
}

TEST(SerializeBatchTest, SlicesImagesAroundBatchStatistics) {
  constexpr char kText[] = R"(graph(x: f32[4,2,5], variable w: f32[3,2,2]) {
    c = conv(x, w) groups=1 strides=[1] dilations=[1] pads_before=[0] pads_after=[0]
    sum = reduce_sum(c) axes=[0,2]
    mean = div(sum, f32[]{16})
    centred = sub(c, mean)
    p = max_pool(centred) kernel=[2] strides=[2] dilations=[1] pads_before=[0] pads_after=[0]
    loss = reduce_sum(p) axes=[0,1,2]
    return loss as "loss" })";
  EXPECT_EQ(CountAfter(kText, "conv"), 2);
  EXPECT_EQ(CountAfter(kText, "max_pool"), 2);
  const Training training = {.loss = "loss", .groups = {{{"w"}}}};
  ExpectPlainResults(kText, &training);
}

TEST(SerializeBatchTest, JoinsForWhatMixesTheBatch) {
  constexpr char kText[] = R"(graph(x: f32[4,4], key: i64[]) {
    e = exp(x)
    t = transpose(e) perm=[1,0]
    across = softmax(t)
    dropped = dropout(t, key) ratio=0.5 stream=1
    flat = reshape(t) shape=[16]
    gram = matmul(t, e)
    pairs = matmul(e, t)
    crossed = add(e, t)
    most = reduce_max(e) axes=[0]
    reversed = slice(e) starts=[3,0] sizes=[4,4] steps=[-1,1]
    return across, dropped, flat, gram, pairs, crossed, most, reversed })";
  EXPECT_EQ(CountAfter(kText, "exp"), 2);
  for (const char* op : {"softmax", "dropout", "reshape", "reduce_max"}) {
    EXPECT_EQ(CountAfter(kText, op), 1) << op;
  }
  ExpectPlainResults(kText);
}

TEST(SerializeBatchTest, KeepsAWatchedGradientWhole) {
  constexpr char kText[] = R"(graph(x: f32[4,3], variable w: f32[3,2]) {
    y = matmul(x, w)
    seen = mark(y) watched="y"
    z = tanh(seen)
    loss = reduce_sum(z) axes=[0,1]
    return loss as "loss" })";
  EXPECT_EQ(CountAfter(kText, "mark"), 1);
  EXPECT_EQ(CountAfter(kText, "tanh"), 2);
  const Training training = {
      .loss = "loss", .groups = {{{"w"}}}, .watched = {"y"}};
  ExpectPlainResults(kText, &training);
}

TEST(SerializeBatchTest, JoinsBetweenPlacementsAsAsked) {
  constexpr char kText[] = R"(graph(x: f32[4,3]) {
    y = exp(x) {device=0}
    z = tanh(y) {device=1}
    return z })";
  Strategy strategy = Slices(2);
  EXPECT_EQ(CountAfter(kText, "concat", strategy), 2);
  strategy.join_between_devices = false;
  EXPECT_EQ(CountAfter(kText, "concat", strategy), 1);
}

TEST(SerializeBatchTest, RefusesAFactorThatDoesNotDivide) {
  constexpr char kText[] = R"(graph(shared: f32[1,3], x: f32[4,3]) {
    y = add(shared, x)
    return y })";
  EXPECT_TRUE(FailsWith(
      RunIr(kText, RandomInputs(*Parse(kText)), {.options = Slices(3)}),
      "cannot cut the batch (4) into 3 equal slices"));
}

}  // namespace
}  // namespace benday
