// How fast each pair of elements of a head turns with the position.

#ifndef BENDAY_MODELS_DECODER_ROTATION_H_
#define BENDAY_MODELS_DECODER_ROTATION_H_

#include <cstdint>
#include <vector>

#include "core/base/status.h"
#include "models/hub/json_file.h"

namespace benday::decoder {

struct Rotation {
  std::vector<double> frequencies;  // For half a head.
  double gain = 1;                  // Of the cosines and sines.
};

// From a whole config.json, as `transformers` 4 or 5 writes it.
absl::StatusOr<Rotation> ReadRotation(const hub::Json& config,
                                      int64_t head_size, int64_t positions);

}  // namespace benday::decoder

#endif  // BENDAY_MODELS_DECODER_ROTATION_H_
