// A model and its external data stay consistent, although they are two files.

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdint>
#include <filesystem>
#include <random>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "core/model/model_builder.h"
#include "core/model/onnx_file.h"
#include "core/testing/testing.h"

namespace benday {
namespace {

namespace fs = std::filesystem;

// Both tensors hold `version`. The small one stays in the model's own file.
Model Versioned(float version) {
  constexpr int64_t kLarge = 50'000;
  ModelBuilder b(17);
  const std::string small =
      b.AddInitializer("small", Tensor::Of<float>({1}, {version}));
  const std::string large = b.AddInitializer(
      "large", Tensor::Of<float>({kLarge}, std::vector(kLarge, version)));
  b.AddOutput({.name = b.Op("Add", {small, large}), .dtype = DType::kF32});
  return *std::move(b).Build();
}

class ExternalDataTest : public testing::Test {
 protected:
  void SetUp() override {
    fs::remove_all(folder_);
    fs::create_directory(folder_);
    ASSERT_TRUE(IsOk(Write(0)));
  }

  absl::Status Write(int version) const {
    return WriteOnnx(Versioned(static_cast<float>(version)), path_,
                     {.external_data_above = 0});
  }

  void ExpectConsistent() const {
    const absl::StatusOr<Model> read = ReadOnnx(path_);
    ASSERT_TRUE(IsOk(read));
    EXPECT_EQ(read->graph.FindInitializer("small")->tensor.DoubleAt(0),
              read->graph.FindInitializer("large")->tensor.DoubleAt(0));
  }

  void ExpectOnlyTheTwoFiles() const {
    std::set<std::string> names;
    for (const auto& entry : fs::directory_iterator(folder_)) {
      names.insert(entry.path().filename());
    }
    EXPECT_EQ(names, (std::set<std::string>{"model.onnx", "model.onnx.data"}));
  }

  const fs::path folder_ = testing::TempDir() + "external";
  const std::string path_ = folder_ / "model.onnx";
};

TEST_F(ExternalDataTest, SurvivesKillsAtAnyMoment) {
  // NOLINTNEXTLINE(bugprone-random-generator-seed): a test must repeat.
  std::mt19937 random(0);
  for (int round = 1; round <= 100; ++round) {
    const pid_t child = fork();
    ASSERT_GE(child, 0);
    if (child == 0) {
      int version = round * 1000;
      while (Write(version).ok()) ++version;
      _exit(1);
    }
    usleep(random() % 30'000);
    kill(child, SIGKILL);
    int status = 0;
    waitpid(child, &status, 0);
    ASSERT_TRUE(WIFSIGNALED(status));
    ASSERT_NO_FATAL_FAILURE(ExpectConsistent());
  }
  ASSERT_TRUE(IsOk(Write(1)));
  ExpectOnlyTheTwoFiles();
}

TEST_F(ExternalDataTest, SurvivesAFullDisk) {
  rlimit before{};
  getrlimit(RLIMIT_FSIZE, &before);
  const rlimit small = {100'000, before.rlim_max};
  std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  const absl::Status written = Write(1);
  setrlimit(RLIMIT_FSIZE, &before);
  EXPECT_TRUE(FailsWith(written, "too large"));
  ExpectConsistent();
  ExpectOnlyTheTwoFiles();
}

}  // namespace
}  // namespace benday
