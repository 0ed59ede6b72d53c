// Puts the standardisation of a table's columns into a model's graph, so that
// its file takes and gives the numbers as they are.

#ifndef BENDAY_FRONTEND_REWRITES_SCALING_H_
#define BENDAY_FRONTEND_REWRITES_SCALING_H_

#include <string>
#include <vector>

#include "core/base/status.h"
#include "core/model/model.h"

namespace benday {

// For each position along the last axis.
struct ColumnScale {
  std::vector<double> means;
  std::vector<double> deviations;
};

// The rest of the model then reads (input - means) / deviations.
absl::StatusOr<Model> StandardiseInput(Model model, const std::string& input,
                                       const ColumnScale& scale);

// The output becomes what it was times the deviations, plus the means.
absl::StatusOr<Model> RescaleOutput(Model model, const std::string& output,
                                    const ColumnScale& scale);

}  // namespace benday

#endif  // BENDAY_FRONTEND_REWRITES_SCALING_H_
