// The files that hold a model's tensors.

#ifndef BENDAY_CORE_MODEL_INTERNAL_EXTERNAL_DATA_H_
#define BENDAY_CORE_MODEL_INTERNAL_EXTERNAL_DATA_H_

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <tuple>
#include <utility>

#include "core/base/status.h"
#include "core/base/tensor.h"
#include "core/model/onnx_file.h"

namespace benday {

// In the metadata of a file whose initializers have an ExternalPlace.
inline constexpr char kExternalPlacesKey[] = "__external_places";

class ExternalData {
 public:
  // Without the model's path, only an ExternalPlace can be read.
  explicit ExternalData(std::optional<std::string> model_path,
                        ReadOnnxOptions options = {})
      : model_path_(std::move(model_path)), options_(std::move(options)) {}

  // For a location that the model's folder has too.
  void PreferWorkingDirectory() { prefers_working_directory_ = true; }

  // Whether `location` is read as that of an ExternalPlace.
  bool IsAtPlace(const std::string& location) const;

  // After the last read: see ReadOnnxOptions::follows_popart.
  absl::Status CheckFilesAreOwn() const;

  // Any other `location` must lead to a file in the model's folder or below it.
  // Tensors that name the same bytes share their elements.
  absl::StatusOr<Tensor> Read(const std::string& location, int64_t offset,
                              const TensorType& type);

  // `location` in its normal form, if its name alone stays in the folder.
  absl::StatusOr<std::string> NormalName(const std::string& location) const;

 private:
  absl::StatusOr<std::string> Locate(const std::string& location) const;
  absl::StatusOr<std::string> LocatePlace(const std::string& location);
  absl::Status CheckRoomFor(int64_t bytes);

  std::optional<std::string> model_path_;
  ReadOnnxOptions options_;
  bool prefers_working_directory_ = false;
  std::set<std::string> far_files_;  // Paths in no folder of the model's.
  std::map<std::tuple<std::string, int64_t, int64_t, DType>, Tensor> known_;
  std::map<std::string, int64_t> bytes_read_;  // By path.
  int64_t room_ = -1;                          // Unknown until the first read.
};

}  // namespace benday

#endif  // BENDAY_CORE_MODEL_INTERNAL_EXTERNAL_DATA_H_
