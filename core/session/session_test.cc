#include "core/session/session.h"

#include <filesystem>
#include <fstream>
#include <limits>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "core/base/interruption.h"
#include "core/model/model_builder.h"
#include "core/session/checkpoint.h"
#include "core/testing/testing.h"
#include "patterns/strategy/strategy.h"

namespace benday {
namespace {

Tensor Floats(const std::vector<float>& values) {
  return Tensor::Of<float>({std::ssize(values)}, values);
}

Tensor Indices(const Ints& values) {
  return Tensor::Of<int64_t>({std::ssize(values)}, values);
}

// loss = sum(w[rows] * x), whose gradient is x, scattered.
class SessionTest : public testing::Test {
 protected:
  void Start(SessionOptions options = {.device = "reference"},
             int64_t micro_batches = 1) {
    ModelBuilder b(17);
    const std::string picked =
        b.Op("Gather", {b.AddInitializer("w", Floats({0, 0, 0})),
                        b.AddInput("rows", DType::kI64, {{}})});
    const std::string loss =
        b.Op("ReduceSum",
             {b.Op("Mul", {picked, b.AddInput("x", DType::kF32, {{}})})});
    b.AddOutput({.name = loss});
    session_ = *Session::Create(TestRegistry(), std::move(options));
    ASSERT_TRUE(IsOk(session_->AddVariable("w", Floats({1, 2, 3}))));
    task_ = *session_->AddTask(
        {.model = std::make_shared<Model>(*std::move(b).Build()),
         .training = Training{.loss = loss,
                              .groups = {{{"w"}, {{"lr", 0.5}}}},
                              .optimizer = "sgd"},
         .options = Strategy{.micro_batches = micro_batches}});
  }

  absl::StatusOr<TensorMap> Step(const Ints& rows,
                                 const std::vector<float>& x) {
    return session_->Run(task_, {{"rows", Indices(rows)}, {"x", Floats(x)}});
  }

  Tensor Read(std::string_view name) { return *session_->ReadVariable(name); }

  std::unique_ptr<Session> session_;
  Session::TaskId task_ = 0;
};

TEST_F(SessionTest, ExecutablesShareVariablesAndComeBackAfterEviction) {
  Start({.device = "reference", .cache_bytes = 0});
  EXPECT_EQ(Step({0, 2}, {2, 4})->begin()->second, Floats({14}));
  EXPECT_EQ(Step({2}, {6})->begin()->second, Floats({6}));
  for (int rows = 3; rows < 30; ++rows) {
    ASSERT_TRUE(IsOk(Step(Ints(rows), std::vector<float>(rows))));
  }
  ASSERT_TRUE(IsOk(Step({1, -2}, {1, 1})));
  EXPECT_EQ(Read("w"), Floats({0, 1, -2}));
  EXPECT_EQ(Read(kStepVariable).ToInts(), Ints{30});
}

TEST_F(SessionTest, ACycleOfShapesThatOverfillsTheCacheStillMostlyHits) {
  // A step this small looks for an interruption only while it is compiled.
  bool compiled = false;
  const InterruptionScope scope([&] {
    compiled = true;
    return absl::OkStatus();
  });
  const auto misses_in_a_cycle = [&](int shapes) {
    int misses = 0;
    for (int rows = 1; rows <= shapes; ++rows) {
      compiled = false;
      EXPECT_TRUE(IsOk(Step(Ints(rows), std::vector<float>(rows))));
      misses += compiled ? 1 : 0;
    }
    return misses;
  };
  Start({.device = "reference", .cache_bytes = 2'000'000});
  int shapes = 1;
  while (misses_in_a_cycle(shapes) <= 1 && shapes < 1000) ++shapes;
  ASSERT_GT(shapes, 20);
  ASSERT_LT(shapes, 1000);
  int misses = 0;
  for (int cycle = 0; cycle < 5; ++cycle) misses += misses_in_a_cycle(shapes);
  EXPECT_LT(misses, 5 * shapes / 4);
}

TEST_F(SessionTest, AnInterruptedStepChangesNothing) {
  Start();
  const Ints rows(1 << 18);
  const std::vector<float> x(rows.size(), 0x1p-18);
  ASSERT_TRUE(IsOk(Step(rows, x)));
  int64_t steps = 1;
  for (int checks = 0; steps == 1; ++checks) {
    const InterruptionScope scope([left = checks]() mutable {
      return left-- == 0 ? absl::CancelledError() : absl::OkStatus();
    });
    const absl::Status status = Step(rows, x).status();
    ASSERT_TRUE(absl::IsCancelled(status) || (status.ok() && checks > 0));
    steps += status.ok() ? 1 : 0;
    EXPECT_EQ(Read("w"), Floats({1 - 0.5F * static_cast<float>(steps), 2, 3}));
    EXPECT_EQ(Read(kStepVariable).ToInts(), Ints{steps});
  }
}

TEST_F(SessionTest, AHyperparameterIsReadOnEachRun) {
  Start();
  ASSERT_TRUE(IsOk(Step({0}, {1})));
  ASSERT_TRUE(IsOk(session_->WriteVariable(HyperparameterName(0, "lr"),
                                           Tensor::Scalar(DType::kF64, 4))));
  ASSERT_TRUE(IsOk(Step({1}, {1})));
  EXPECT_EQ(Read("w"), Floats({0.5, -2, 3}));
}

TEST_F(SessionTest, ARefusedStepChangesNothing) {
  for (const int64_t micro_batches : {1, 2}) {
    Start({.device = "reference"}, micro_batches);
    EXPECT_TRUE(FailsWith(Step({0, 3}, {1, 1}), "index"));
    EXPECT_TRUE(FailsWith(
        Step({0, 1}, {1, std::numeric_limits<float>::infinity()}), "the loss"));
    EXPECT_EQ(Read("w"), Floats({1, 2, 3}));
    EXPECT_EQ(Read(kStepVariable).ToInts(), Ints{0});
  }
}

TEST_F(SessionTest, MicroBatchesGiveTheMeanOfTheParts) {
  Start({.device = "reference"}, 2);
  EXPECT_EQ(Step({0, 1, 1, 2}, {4, 4, 8, 8})->begin()->second, Floats({26}));
  EXPECT_EQ(Read("w"), Floats({0, -1, 1}));
  EXPECT_TRUE(FailsWith(Step({0, 1, 2}, {1, 1, 1}), "2 equal parts"));
}

TEST_F(SessionTest, DumpsAndDisablesPassesByName) {
  const TensorMap inputs = {{"rows", Indices({0})}, {"x", Floats({1})}};
  Start();
  EXPECT_FALSE(
      absl::StrContains(*session_->DumpIr(task_, inputs, "import"), "scatter"));
  EXPECT_TRUE(absl::StrContains(*session_->DumpIr(task_, inputs, "autodiff"),
                                "scatter"));
  EXPECT_TRUE(FailsWith(session_->DumpIr(task_, inputs, "absent"), "autodiff"));
  Start({.device = "reference", .disabled_passes = {"autodiff"}});
  EXPECT_TRUE(
      FailsWith(session_->Run(task_, inputs), "cannot be switched off"));
}

struct UnreadOptions {
  static constexpr std::string_view kName = "unread";
};

TEST_F(SessionTest, RefusesOptionsThatNoPluginDeclares) {
  Start();
  EXPECT_TRUE(FailsWith(session_->AddTask({.model = std::make_shared<Model>(),
                                           .options = UnreadOptions()}),
                        "'unread'"));
}

TEST_F(SessionTest, KnowsWhatEachVariableIs) {
  Start();
  ASSERT_TRUE(IsOk(session_->AddVariable("benday/state/m/w", Floats({1}),
                                         VariableKind::kFrozen)));
  const Variables variables = session_->variables();
  EXPECT_EQ(variables.at("w").info.kind, VariableKind::kWeight);
  EXPECT_EQ(variables.at(kSeedVariable).info.kind, VariableKind::kCounter);
  EXPECT_EQ(variables.at(HyperparameterName(0, "lr")).info.kind,
            VariableKind::kHyperparameter);
  EXPECT_TRUE(FailsWith(
      session_->WriteVariable("benday/state/m/w", Floats({2})), "frozen"));
}

TEST(SessionCreationTest, ListsTheDevicesThatExist) {
  EXPECT_TRUE(FailsWith(Session::Create(TestRegistry(), {.device = "gpu"}),
                        "reference"));
}

TEST(CheckpointTest, KeepsTensorsAndRefusesATruncatedFile) {
  const std::string path = testing::TempDir() + "state.safetensors";
  const Checkpoint saved = {{{"odd", RandomTensor({DType::kF16, {3}}, 1)},
                             {"empty", RandomTensor({DType::kF32, {0, 2}}, 2)},
                             {"scalar", Tensor::Scalar(DType::kI64, 7)}},
                            {{"key", "value"}}};
  ASSERT_TRUE(IsOk(WriteCheckpoint(saved, path)));
  const auto read = ReadCheckpoint(path);
  ASSERT_TRUE(IsOk(read));
  EXPECT_EQ(read->tensors, saved.tensors);
  EXPECT_EQ(read->metadata, saved.metadata);
  for (auto size = std::filesystem::file_size(path); size-- > 0;) {
    std::filesystem::resize_file(path, size);
    EXPECT_TRUE(FailsWith(ReadCheckpoint(path), "truncated")) << size;
  }
}

TEST(CheckpointTest, RefusesSizesThatAreNoCounts) {
  const std::string path = testing::TempDir() + "odd.safetensors";
  for (const char* size :
       {"1.5", "-1", "-9.3e18", "true", "9223372036854775808"}) {
    const std::string header = absl::StrCat(
        R"({"w":{"dtype":"U8","data_offsets":[0,1],"shape":[)", size, "]}}");
    std::string length(8, '\0');
    length[0] = static_cast<char>(header.size());
    std::ofstream(path) << length << header << 'x';
    EXPECT_TRUE(FailsWith(ReadCheckpoint(path), "whole numbers")) << size;
  }
}

}  // namespace
}  // namespace benday
