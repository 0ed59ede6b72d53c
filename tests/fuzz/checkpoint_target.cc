#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/strip.h"
#include "core/model/model_builder.h"
#include "core/session/checkpoint.h"
#include "core/testing/testing.h"
#include "frontend/checkpoints/saved_state.h"
#include "frontend/trainer.h"
#include "tests/fuzz/targets.h"

namespace benday::fuzz {
namespace {

// Its variables are those of the checkpoints in seeds.py.
absl::StatusOr<std::unique_ptr<Trainer>> NewTrainer() {
  ModelBuilder builder(/*opset=*/17);
  const std::string x = builder.AddInput("x", DType::kF32, {{1}, {2}});
  const std::string w =
      builder.AddInitializer("w", Tensor::Of<float>({2, 1}, {1, 2}));
  const std::string loss = builder.Op("MatMul", {x, w});
  builder.AddOutput({loss});
  ABSL_ASSIGN_OR_RETURN(Model model, std::move(builder).Build());
  return Trainer::Create(TestRegistry(), std::move(model),
                         {.loss = loss,
                          .optimizer = {"adamw", {{"lr", 0.1}}},
                          .session = {.device = "reference", .threads = 1}});
}

// What the trainer saved as `own`, with all that `given` holds in its place.
SavedState Overlay(Checkpoint own, const Checkpoint& given) {
  for (const auto& [name, tensor] : given.tensors) own.tensors[name] = tensor;
  SavedState state = {.identity = {own.metadata["benday.model"],
                                   own.metadata["benday.optimizer"],
                                   own.metadata["benday.groups"]},
                      .notes = given.metadata};
  state.schedule.name = state.notes["benday.schedule"];
  for (const auto& [name, tensor] : own.tensors) {
    std::string_view key = name;
    if (key == "benday/own_rates") {
      state.own_rates = tensor.ToDoubles();
    } else if (tensor.size() == 1 &&
               absl::ConsumePrefix(&key, "benday/schedule/")) {
      state.schedule.values.emplace(key, tensor.DoubleAt(0));
    } else {
      state.variables[name] = tensor;
    }
  }
  return state;
}

struct Subject {
  std::unique_ptr<Trainer> trainer;
  Checkpoint fresh;
};

absl::StatusOr<Subject> NewSubject(const std::string& path) {
  ABSL_ASSIGN_OR_RETURN(std::unique_ptr<Trainer> trainer, NewTrainer());
  ABSL_RETURN_IF_ERROR(trainer->Save(path));
  ABSL_ASSIGN_OR_RETURN(Checkpoint fresh, ReadCheckpoint(path));
  std::filesystem::remove(path);
  return Subject{std::move(trainer), std::move(fresh)};
}

// A file that is refused must change nothing.
absl::Status RestoreAndStep(Trainer& trainer, const std::string& path) {
  ABSL_ASSIGN_OR_RETURN(const TensorMap before, trainer.Parameters());
  if (const absl::Status restored = trainer.Restore(path); !restored.ok()) {
    ABSL_ASSIGN_OR_RETURN(const TensorMap after, trainer.Parameters());
    return before == after ? UnlessRefused(restored)
                           : Internal("a refused file changed the weights");
  }
  return UnlessRefused(
      trainer.Step({{"x", Tensor::Of<float>({1, 2}, {3, 4})}}).status());
}

}  // namespace

absl::Status TryCheckpoint(std::string_view bytes) {
  const std::string path =
      absl::StrCat(testing::TempDir(), "/", getpid(), ".safetensors");
  // A file that is restored replaces all state, so one trainer serves them all.
  static const auto* const kSubject =
      new absl::StatusOr<Subject>(NewSubject(path));
  ABSL_RETURN_IF_ERROR(kSubject->status());
  Trainer& trainer = *(*kSubject)->trainer;

  std::ofstream(path, std::ios::binary) << bytes;
  const absl::Cleanup remove = [&] { unlink(path.c_str()); };
  const absl::StatusOr<Checkpoint> given = ReadCheckpoint(path);
  if (!given.ok()) return UnlessRefused(given.status());
  ABSL_RETURN_IF_ERROR(RestoreAndStep(trainer, path));
  const absl::Status sealed =
      WriteState(Overlay((*kSubject)->fresh, *given), path);
  return sealed.ok() ? RestoreAndStep(trainer, path) : UnlessRefused(sealed);
}

}  // namespace benday::fuzz
