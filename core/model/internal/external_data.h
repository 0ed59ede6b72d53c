// The files beside a model that hold its tensors.

#ifndef BENDAY_CORE_MODEL_INTERNAL_EXTERNAL_DATA_H_
#define BENDAY_CORE_MODEL_INTERNAL_EXTERNAL_DATA_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <utility>

#include "core/base/status.h"
#include "core/base/tensor.h"

namespace benday {

class ExternalData {
 public:
  // Without the model's path, every read is refused.
  explicit ExternalData(std::optional<std::string> model_path)
      : model_path_(std::move(model_path)) {}

  // `location` must lead to a file in the model's folder or below it. Tensors
  // that name the same bytes share their elements.
  absl::StatusOr<Tensor> Read(const std::string& location, int64_t offset,
                              const TensorType& type);

  // `location` in its normal form, if its name alone stays in the folder.
  absl::StatusOr<std::string> NormalName(const std::string& location) const;

 private:
  absl::StatusOr<std::string> Locate(const std::string& location) const;
  absl::Status CheckRoomFor(int64_t bytes);

  std::optional<std::string> model_path_;
  std::map<std::tuple<std::string, int64_t, int64_t, DType>, Tensor> known_;
  std::map<std::string, int64_t> bytes_read_;  // By path.
  int64_t room_ = -1;                          // Unknown until the first read.
};

}  // namespace benday

#endif  // BENDAY_CORE_MODEL_INTERNAL_EXTERNAL_DATA_H_
