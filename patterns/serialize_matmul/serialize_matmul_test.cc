#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/substitute.h"
#include "core/plugin/pipeline.h"
#include "core/testing/testing.h"
#include "patterns/strategy/notes.h"

namespace benday {
namespace {

absl::Status Compile(Program& program, const Training* training = nullptr,
                     std::string stop_after = "") {
  const std::unique_ptr<Backend> backend =
      *(*TestRegistry().GetBackend("cpu"))->create(TestRegistry(), {});
  return RunPipeline(program, "cpu", {TestRegistry(), *backend, training},
                     {.stop_after = std::move(stop_after)});
}

int64_t ArenaBytes(const Program& program) {
  return program.plan.value_or(BufferPlan()).arena_bytes;
}

Program Noted(std::string_view text, const char* mode, int64_t slices) {
  Program program = {Parse(text)};
  program.graph->SetOrigin(
      program.graph->last_node(),
      {.notes = {{kSliceModeNote, mode}, {kSliceCountNote, slices}}});
  return program;
}

std::vector<Shape> ProductShapes(const Graph& graph) {
  std::vector<Shape> shapes;
  for (const Node* node : graph.nodes()) {
    if (node->is("matmul")) shapes.push_back(node->output().shape());
  }
  return shapes;
}

constexpr char kProduct[] = R"(graph(x: f32[2,10], w: f32[4,10]) {
  t = transpose(w) perm=[1,0]
  y = matmul(x, t)
  return y })";

TEST(SerializeMatMulTest, NotesChooseTheDimension) {
  for (const auto& [mode, shape] : {std::pair{"input_channels", Shape{1, 4}},
                                    {"reducing_dim", {2, 4}},
                                    {"output_channels", {2, 2}}}) {
    Program program = Noted(kProduct, mode, 2);
    ASSERT_TRUE(IsOk(Compile(program, nullptr, "simplify_lowered")));
    EXPECT_EQ(ProductShapes(*program.graph), std::vector(2, shape)) << mode;
  }
  Program program = Noted(kProduct, "none", 3);
  ASSERT_TRUE(IsOk(Compile(program)));
  EXPECT_EQ(ProductShapes(*program.graph), std::vector(1, Shape{2, 4}));
}

TEST(SerializeMatMulTest, RefusesAFactorThatDoesNotDivide) {
  for (const auto& [mode, message] :
       {std::pair{"input_channels", "the input channels (2) into 3 equal"},
        {"reducing_dim", "the reducing dimension (10) into 3 equal"},
        {"output_channels", "the output channels (4) into 3 equal"},
        {"rows", "not 'rows'"}}) {
    Program program = Noted(kProduct, mode, 3);
    EXPECT_TRUE(FailsWith(Compile(program), message));
  }
}

TEST(SerializeMatMulTest, AddsHalvesInSinglePrecisionAndRoundsOnce) {
  EXPECT_TRUE(Rewrites({"serialize_matmuls"},
                       R"(graph(x: f16[1,2], w: f16[2,3]) {
    y = sliced_matmul(x, w) cut="k" slices=2 wide=1
    return y })",
                       R"(graph(x: f16[1,2], w: f16[2,3]) {
    x0 = slice(x) starts=[0,0] sizes=[1,1] steps=[1,1]
    w0 = slice(w) starts=[0,0] sizes=[1,3] steps=[1,1]
    a0 = cast(x0) to="f32"
    b0 = cast(w0) to="f32"
    y0 = matmul(a0, b0)
    x1 = slice(x) starts=[0,1] sizes=[1,1] steps=[1,1]
    w1 = slice(w) starts=[1,0] sizes=[1,3] steps=[1,1]
    a1 = cast(x1) to="f32"
    b1 = cast(w1) to="f32"
    y1 = matmul(a1, b1)
    sum = add(y0, y1)
    y = cast(sum) to="f16"
    return y })"));
}

TEST(SerializeMatMulTest, KeepsOneTermOfASumAtATime) {
  Program program = {Parse(R"(graph(x: f16[64,16], w: f16[16,64]) {
    y = sliced_matmul(x, w) cut="k" slices=16
    return y })")};
  ASSERT_TRUE(IsOk(Compile(program)));
  EXPECT_LT(ArenaBytes(program), 3 * 64 * 64 * 2);
}

TEST(SerializeMatMulTest, GradientsMatchDifferences) {
  const char* const kCases[][3] = {
      {"2,4", "4,6", ""},
      {"3,2,4", "4,6", ""},
      {"3,2,4", "6,4", "transpose_b=1"},
      {"3,4,2", "4,6", "transpose_a=1"},
      {"2,1,4,2", "3,6,4", "transpose_a=1 transpose_b=1"},
      {"2,4", "3,4,6", ""}};
  for (const char* cut : {"m", "k", "n"}) {
    for (const auto& [x, w, flags] : kCases) {
      EXPECT_TRUE(GradientsMatchDifferences(
          absl::Substitute(R"(graph(x: f64[$0], w: f64[$1]) {
        y = sliced_matmul(x, w) cut="$2" slices=2 $3
        return y })",
                           x, w, cut, flags)));
    }
  }
}

// `weight` computes v, a [128,128] matrix or a stack of them, from w.
std::string Step(const char* shape, const char* weight,
                 std::string_view product) {
  return absl::Substitute(
      R"(graph(variable x: f32[2,2,128], variable w: f32[$0]) {
    $1
    y = $2
    z = tanh(y)
    loss = reduce_sum(z) axes=[0,1,2]
    return loss as "loss" })",
      shape, weight, product);
}

// Returns the bytes of the arena.
int64_t ExpectPlainResults(const char* shape, const char* weight,
                           const char* cut, const Training& training) {
  const std::string sliced =
      Step(shape, weight,
           absl::Substitute(R"(sliced_matmul(x, v) cut="$0" slices=16)", cut));
  Program program = {Parse(sliced)};
  EXPECT_TRUE(IsOk(Compile(program, &training)));
  const TensorMap inputs = RandomInputs(*program.graph, 0.01, 0.1);
  const auto expected = RunIr(Step(shape, weight, "matmul(x, v)"), inputs,
                              {.training = &training});
  const auto actual =
      RunIr(sliced, inputs, {.device = "cpu", .training = &training});
  EXPECT_TRUE(IsOk(expected));
  EXPECT_TRUE(IsOk(actual));
  for (size_t i = 0; expected.ok() && actual.ok() && i < actual->size(); ++i) {
    // Only whether it is finite has a meaning.
    if (program.graph->results()[i].name == kUnsoundResult) continue;
    EXPECT_TRUE(IsNear((*actual)[i], (*expected)[i], 1e-5)) << sliced;
  }
  return ArenaBytes(program);
}

constexpr int64_t kWeightBytes = int64_t{128} * 128 * 4;

Training Adam() {
  return {.loss = "loss", .groups = {{{"x", "w"}}}, .optimizer = "adamw"};
}

TEST(SerializeMatMulTest, UpdatesInPlaceWithoutAWholeGradient) {
  for (const char* cut : {"k", "n"}) {
    for (const auto& [shape, weight] :
         {std::pair{"128,128", "v = reshape(w) shape=[128,128]"},
          {"128,128", "v = reshape(w) shape=[1,128,128]"},
          {"128,2,64", "v = reshape(w) shape=[128,128]"}}) {
      const int64_t arena = ExpectPlainResults(shape, weight, cut, Adam());
      // A sixteenth of 128 columns is no slice of [2,64].
      if (std::string_view(shape) == "128,2,64" && *cut == 'n') continue;
      EXPECT_LT(arena, kWeightBytes / 2) << cut << " " << weight;
    }
  }
}

TEST(SerializeMatMulTest, UpdatesThroughTransposesAndScales) {
  for (const char* cut : {"k", "n"}) {
    // The forward pass keeps v, but nothing else is as large.
    for (const char* weight :
         {"v = transpose(w) perm=[1,0]", "v = mul(w, f32[]{0.5})"}) {
      EXPECT_LT(ExpectPlainResults("128,128", weight, cut, Adam()),
                kWeightBytes * 3 / 2)
          << cut << " " << weight;
    }
  }
}

TEST(SerializeMatMulTest, JoinsAGradientThatClippingReadsToo) {
  Training training = Adam();
  training.clip_groups = {{{"w"}, 0.1}};
  EXPECT_GE(ExpectPlainResults("128,128", "v = reshape(w) shape=[128,128]", "n",
                               training),
            kWeightBytes);
}

}  // namespace
}  // namespace benday
