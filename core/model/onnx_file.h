// Reads and writes ONNX files.

#ifndef BENDAY_CORE_MODEL_ONNX_FILE_H_
#define BENDAY_CORE_MODEL_ONNX_FILE_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/status.h"
#include "core/model/model.h"

namespace benday {

// External data must be in the model's folder or below it.
absl::StatusOr<Model> ReadOnnx(const std::string& path);

// Refuses external data, since there is no folder to look in.
absl::StatusOr<Model> ParseOnnx(std::string_view bytes);

// The files of external data that the model names anywhere, sorted, once each
// and relative to its folder. They need not exist. Refuses a location that is
// absolute or leaves the folder.
absl::StatusOr<std::vector<std::string>> ExternalDataNames(
    const std::string& path);

struct WriteOnnxOptions {
  // Above this many bytes of weights, they go to PATH.data instead. Protobuf
  // cannot read a file of 2 GiB.
  int64_t external_data_above = int64_t{2000} << 20;
};

// At every moment `path` is the old model or the new one, whole, with its own
// external data. No weight is copied on the way.
absl::Status WriteOnnx(const Model& model, const std::string& path,
                       const WriteOnnxOptions& options = {});

absl::StatusOr<std::string> SerializeOnnx(const Model& model);

}  // namespace benday

#endif  // BENDAY_CORE_MODEL_ONNX_FILE_H_
