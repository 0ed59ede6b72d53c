// The ops of ai.onnx.ml, which scikit-learn's exports and their like are made
// of.

#include "core/plugin/plugin.h"

#include "ops/onnx_ml/families.h"

namespace benday::onnx_ops::ml {
namespace {

void AddAll(Registry& registry) {
  AddEncoders(registry);
  AddLinearModels(registry);
  AddPreprocessing(registry);
  AddSupportVectorMachines(registry);
  AddTreeEnsembles(registry);
}

}  // namespace

}  // namespace benday::onnx_ops::ml

BENDAY_PLUGIN(registry) { benday::onnx_ops::ml::AddAll(registry); }
