// What a model declares about the rows of its inputs.

#ifndef BENDAY_FRONTEND_ROWS_BATCH_AXIS_H_
#define BENDAY_FRONTEND_ROWS_BATCH_AXIS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/base/status.h"
#include "core/model/model.h"

namespace benday {

class BatchAxis {
 public:
  enum class Role : uint8_t {
    kRows,
    kShared,   // A scalar, or its first axis is another than the batch's.
    kNamed,    // Its first axis has a name of its own, which tells little.
    kUnknown,  // It has no name, or one that an exporter made up.
  };

  explicit BatchAxis(std::vector<ValueInfo> inputs,
                     std::vector<ValueInfo> outputs = {});

  const std::vector<ValueInfo>& inputs() const { return inputs_; }

  // The batch size, if the model fixes it.
  std::optional<int64_t> fixed_size() const;

  Role RoleOf(const ValueInfo& input) const;

  // The inputs that are kShared.
  std::vector<std::string> InputsWithoutRows() const;

  // Refuses inputs whose names for their axes put the batch elsewhere.
  absl::Status CheckIsFirst() const;

 private:
  std::optional<Dim> Find() const;

  std::vector<ValueInfo> inputs_;
  std::vector<ValueInfo> outputs_;
  std::optional<Dim> axis_;
};

// Of the first axis, if it is declared.
const Dim* FirstDim(const ValueInfo& value);

}  // namespace benday

#endif  // BENDAY_FRONTEND_ROWS_BATCH_AXIS_H_
