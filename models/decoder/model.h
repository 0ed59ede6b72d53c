// A decoder as an ONNX model, with the inputs and outputs of Optimum's exports.

#ifndef BENDAY_MODELS_DECODER_MODEL_H_
#define BENDAY_MODELS_DECODER_MODEL_H_

#include <string>

#include "core/base/status.h"
#include "core/base/tensor.h"
#include "core/model/model.h"
#include "models/decoder/config.h"

namespace benday::decoder {

// The model shares the `weights`, which have the names that `transformers`
// gives them. Dropout is in training mode.
absl::StatusOr<Model> BuildModel(Config config, TensorMap weights);

// From config.json and safetensors, which stay mapped.
absl::StatusOr<Model> LoadCheckpoint(const std::string& folder);

}  // namespace benday::decoder

#endif  // BENDAY_MODELS_DECODER_MODEL_H_
