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

struct ReadOnnxOptions {
  // Whether external data may also be where PopART puts it: see ExternalPlace.
  // A file outside the working directory and the model's folder must then hold
  // nothing but the model's tensors, or be among the `known_files`.
  bool follows_popart = false;
  std::vector<std::string> known_files;
};

// By default, external data must be in the model's folder or below it.
absl::StatusOr<Model> ReadOnnx(const std::string& path,
                               const ReadOnnxOptions& options = {});

// By default, refuses external data, since there is no folder to look in.
absl::StatusOr<Model> ParseOnnx(std::string_view bytes,
                                const ReadOnnxOptions& options = {});

// The files of external data that the model names anywhere, sorted, once each
// and relative to its folder. They need not exist. Refuses a location that is
// absolute or leaves the folder.
absl::StatusOr<std::vector<std::string>> ExternalDataNames(
    const std::string& path);

struct WriteOnnxOptions {
  // Above this many bytes of weights, they go to PATH.data instead. Protobuf
  // cannot read a file of 2 GiB.
  int64_t external_data_above = int64_t{2000} << 20;

  // Whether listed elements stay listed, and an initializer with an
  // ExternalPlace only names it. WriteExternalData() writes those.
  bool keeps_storage = false;

  // Lists float16 initializers two to a number, as PopART does. That is not
  // valid ONNX.
  bool pairs_halves = false;
};

// At every moment `path` is the old model or the new one, whole, with its own
// external data. No weight is copied on the way.
absl::Status WriteOnnx(const Model& model, const std::string& path,
                       const WriteOnnxOptions& options = {});

absl::StatusOr<std::string> SerializeOnnx(const Model& model,
                                          const WriteOnnxOptions& options = {});

// Puts initializers at their offsets in the file `location`, which changes
// whole or not at all. With `keeps_rest`, its other bytes stay.
absl::Status WriteExternalData(const std::string& location,
                               std::vector<const Initializer*> initializers,
                               bool keeps_rest);

}  // namespace benday

#endif  // BENDAY_CORE_MODEL_ONNX_FILE_H_
