// Binds the loading and saving of Hugging Face's BERT checkpoints.

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "frontend/inference_form.h"
#include "models/bert/checkpoint.h"
#include "python/native/bert.h"
#include "python/native/bindings.h"

namespace benday::python {
namespace {

nb::tuple ReadConfig(const nb::bytes& folder) {
  const bert::CheckpointConfig read =
      Check(bert::ReadCheckpointConfig(ToString(folder)));
  return nb::make_tuple(ToFields(read.config), read.architecture);
}

nb::tuple Load(const nb::bytes& folder, nb::handle config,
               const std::string& task, std::optional<int64_t> num_labels,
               int predicted, bool pooler, bool loss,
               std::optional<int64_t> batch_size, int64_t seed) {
  const bert::Config read = ToBertConfig(config);
  const bert::ModelOptions options = {
      .task = Check(bert::TaskNamed(task)),
      .predicted = static_cast<bert::Predicted>(predicted),
      .pooler = pooler,
      .loss = loss,
      .batch_size = batch_size,
      .seed = seed};
  bert::LoadedModel loaded = Unlocked([&, path = ToString(folder)] {
    return bert::LoadCheckpoint(path, read, options, num_labels);
  });
  return nb::make_tuple(std::move(loaded.built.model),
                        ToTuple(loaded.built.layout), loaded.initialized,
                        loaded.unused, loaded.classes);
}

void Save(const nb::bytes& folder, nb::handle config, const Model& model,
          nb::handle newer, std::vector<std::string> classes,
          const nb::bytes& inherited, const nb::dict& files,
          const std::string& problem_type) {
  const bert::Config read = ToBertConfig(config);
  const BorrowedTensors given(newer);
  TensorMap weights = given.tensors();
  for (const Initializer& stored : model.graph.initializers) {
    weights.emplace(stored.name, stored.tensor);
  }
  bert::SavedSettings settings = {std::move(classes), ToString(inherited)};
  settings.problem_type = problem_type;
  for (const auto& [name, content] : files) {
    settings.files[nb::cast<std::string>(name)] =
        ToString(nb::cast<nb::bytes>(content));
  }
  Unlocked([&, path = ToString(folder)] {
    return bert::SaveCheckpoint(path, read, weights, settings);
  });
}

}  // namespace

void BindBertCheckpoint(nb::module_& module) {
  const auto any = nb::arg().none();
  module.def("inference_form", InferenceForm);
  module.def("bert_read_config", ReadConfig);
  module.def("bert_load", Load, any, any, any, any, any, any, any, any, any);
  module.def("bert_save", Save);
}

}  // namespace benday::python
