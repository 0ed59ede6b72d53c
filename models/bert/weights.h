// Where the values of a BERT's weights come from.

#ifndef BENDAY_MODELS_BERT_WEIGHTS_H_
#define BENDAY_MODELS_BERT_WEIGHTS_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "core/base/status.h"
#include "core/base/tensor.h"

namespace benday::bert {

// Is asked once for each weight, by its name in the model, such as
// "Layer0/Attention/Q". Matrices are [in, out] and tables [rows, hidden]. The
// answer must have the shape of `type`, and is cast to its element type. With
// no answer, the weight is initialised as for training from scratch.
using WeightSource = std::function<absl::StatusOr<std::optional<Tensor>>(
    const std::string& name, const TensorType& type)>;

// Zeros, which take no memory until they are written: for estimates.
WeightSource ZeroWeights();

// A normal distribution around zero, restricted to two deviations. The values
// depend only on `seed` and `name`.
absl::StatusOr<Tensor> TruncatedNormal(const TensorType& type, double deviation,
                                       int64_t seed, std::string_view name);

}  // namespace benday::bert

#endif  // BENDAY_MODELS_BERT_WEIGHTS_H_
