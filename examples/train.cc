// Loads, trains and exports a classifier, with no Python in the process.
//
//   train MODEL.onnx DATA.safetensors OUT.onnx
//
// DATA has a tensor for each input of the model, and `labels`.

#include <iostream>
#include <memory>
#include <string>
#include <utility>

#include "core/base/status.h"
#include "core/model/onnx_file.h"
#include "core/plugin/loader.h"
#include "core/plugin/registry.h"
#include "core/session/checkpoint.h"
#include "frontend/batches.h"
#include "frontend/fit.h"
#include "frontend/trainer.h"

namespace {

absl::Status PrintEpoch(const benday::EpochResult& result) {
  std::cout << "epoch " << result.epoch << ": loss " << result.training.loss
            << ", accuracy " << result.training.accuracy.value_or(0) << "\n";
  return absl::OkStatus();
}

absl::Status Train(const std::string& model_path, const std::string& data_path,
                   const std::string& out_path) {
  benday::Registry registry;
  ABSL_RETURN_IF_ERROR(benday::LoadDefaultPlugins(registry));

  ABSL_ASSIGN_OR_RETURN(benday::Model model, benday::ReadOnnx(model_path));
  ABSL_ASSIGN_OR_RETURN(
      const std::unique_ptr<benday::Trainer> trainer,
      benday::Trainer::Create(
          registry, std::move(model),
          {.loss = "cross_entropy", .optimizer = {"adamw", {{"lr", 3e-3}}}}));

  ABSL_ASSIGN_OR_RETURN(benday::Checkpoint data,
                        benday::ReadCheckpoint(data_path));
  ABSL_ASSIGN_OR_RETURN(
      const benday::Batches batches,
      benday::SplitIntoBatches(*trainer, std::move(data.tensors)));
  ABSL_RETURN_IF_ERROR(
      benday::Fit(*trainer, batches, {.epochs = 10, .on_epoch = PrintEpoch})
          .status());
  return trainer->Export(out_path);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 4) {
    std::cerr << "usage: train MODEL.onnx DATA.safetensors OUT.onnx\n";
    return 2;
  }
  const absl::Status status = Train(argv[1], argv[2], argv[3]);
  if (!status.ok()) std::cerr << "train: " << status.message() << "\n";
  return status.ok() ? 0 : 1;
}
