// Tells the arrays of a batch that have rows from those that all rows share.

#ifndef BENDAY_FRONTEND_ROWS_ROW_LAYOUTS_H_
#define BENDAY_FRONTEND_ROWS_ROW_LAYOUTS_H_

#include <cstdint>
#include <functional>
#include <set>
#include <string>
#include <utility>

#include "core/base/status.h"
#include "core/base/tensor.h"
#include "frontend/rows/batch_axis.h"
#include "frontend/rows/parts.h"
#include "frontend/rows/traced_model.h"

namespace benday {

// What settles the cases that the declarations leave open.
struct RowEvidence {
  std::set<std::string> labels;  // Inputs that are known to have rows.

  // The lengths with which inputs have been found to have none. A batch may
  // have that many rows by chance.
  std::set<std::pair<std::string, int64_t>> shared;

  // Tries the model on some inputs. Without it, those cases count as rows.
  const Registry* registry = nullptr;
  std::function<absl::StatusOr<TracedModel>(const TensorMap&)> trace;
};

// Fails if arrays with rows differ in their number, or if an array may as well
// have rows as not.
absl::StatusOr<RowLayout> FindRowLayout(const BatchAxis& axis,
                                        const TensorMap& batch,
                                        const RowEvidence& evidence = {});

// The same number of rows, unchecked and quickly. It is 1 if there are none.
int64_t CountRows(const BatchAxis& axis, const TensorMap& batch);

}  // namespace benday

#endif  // BENDAY_FRONTEND_ROWS_ROW_LAYOUTS_H_
