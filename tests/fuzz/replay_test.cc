// Runs the fuzzer's targets and mutators in any build, on a valid input and on
// the kinds that have caused faults. An overflow shows only with --config=asan.

#include <cstdint>
#include <string>
#include <string_view>

#include "core/testing/testing.h"
#include "onnx/defs/parser.h"
#include "tests/fuzz/mutators.h"
#include "tests/fuzz/targets.h"

namespace benday::fuzz {
namespace {

constexpr std::string_view kModels[] = {
    R"(g (float[2,3] x) => (y) <float[3,2] w = {1,2,3,4,5,6}> {
      a = MatMul(x, w)
      y = Softmax<axis = 1>(a)
    })",
    // Tables with an entry for each window.
    R"(g (float[1,1,2,2] x) => (y) <float[1,1,1,1] w = {1}> {
      y = Conv<pads = [67108864,0,67108864,0]>(x, w)
    })",
    // A statistic that looks like a weight to the trainer.
    R"(g (float[3,2] x) => (y) <float[2] s = {1,2}, float[2] m = {0,1}> {
      v = Abs(s)
      y = BatchNormalization<training_mode = 1>(x, s, s, m, v)
    })",
    // An endless filter for an empty result.
    R"(g (float[4] x) => (y) <float[1] s = {1e-30}> {
      y = Resize<mode = "cubic", antialias = 1>(x, , s)
    })",
    // A rule that went on after its builder had failed.
    R"(g (int64[1099511627776] x) => (y) {
      y = TfIdfVectorizer<mode = "TF", min_gram_length = 2,
          max_gram_length = 2, max_skip_count = 1099511627776,
          ngram_counts = [0,0], ngram_indexes = [0], pool_int64s = [1,2,3]>(x)
    })",
};

constexpr std::string_view kTexts[] = {
    R"(graph(x: f32[2,3], i: i64[2]) {
      s = slice(x) starts=[0,1] sizes=[2,2] steps=[1,1]
      y = gather(s, i) axis=1
      return y
    })",
    // Attributes that overflow in arithmetic.
    R"(graph(k: i64[]) {
      y = random(k) stream=0 shape=[4] offset=9223372036854775807
      return y
    })",
    R"(graph(x: f32[4]) {
      y = shard(x) replicas=9223372036854775807
      return y
    })",
    // Ops that expand without bounds.
    R"(graph(x: f32[0,2], w: f32[2,3]) {
      y = sliced_matmul(x, w) cut="m" slices=4611686018427387904
      return y
    })",
    R"(graph(x: f32[3]) {
      y = onnx.Split(x) output_count=60000000
      return y
    })",
};

// A target, on `seed` and on what a few mutations make of it.
void Explore(absl::Status (*run)(std::string_view),
             std::string (*mutate)(std::string_view, Dice&),
             const std::string& seed) {
  constexpr int kMutants = 40;
  EXPECT_TRUE(IsOk(run(seed)));
  Dice dice(0);
  int changed = 0;
  for (int i = 0; i < kMutants; ++i) {
    const std::string mutant = mutate(seed, dice);
    changed += !mutant.empty() && mutant != seed ? 1 : 0;
    EXPECT_TRUE(IsOk(run(mutant))) << "mutant " << i;
  }
  EXPECT_GT(changed, kMutants / 4);
}

TEST(Replay, Onnx) {
  for (const std::string_view graph : kModels) {
    SCOPED_TRACE(graph);
    const std::string text =
        absl::StrCat(R"(<ir_version: 10, opset_import: ["": 21]>)", graph);
    onnx::ModelProto model;
    ASSERT_TRUE(onnx::OnnxParser::Parse(model, text.c_str()).IsOK());
    Explore(TryOnnx, MutateOnnx, model.SerializeAsString());
    for (int mode = 0; mode < 4; ++mode) {  // Its length picks device and task.
      model.set_doc_string(std::string(mode, ' '));
      EXPECT_TRUE(IsOk(TryOnnx(model.SerializeAsString())));
    }
  }
}

TEST(Replay, Ir) {
  for (const std::string_view text : kTexts) {
    SCOPED_TRACE(text);
    Explore(TryIr, MutateText, std::string(text));
    EXPECT_TRUE(IsOk(TryIr(absl::StrCat(text, " "))));  // On the other device.
  }
}

TEST(Replay, Checkpoint) {
  const std::string header = R"({"__metadata__":{"benday.schedule":"constant"},
      "benday/step":{"dtype":"I64","shape":[],"data_offsets":[0,8]},
      "benday/schedule/lr":{"dtype":"F64","shape":[],"data_offsets":[8,16]}})";
  const uint64_t length = header.size();
  Explore(TryCheckpoint, MutateCheckpoint,
          std::string(reinterpret_cast<const char*>(&length), sizeof(length)) +
              header + std::string(16, '\0'));
}

}  // namespace
}  // namespace benday::fuzz
