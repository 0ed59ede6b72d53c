// Reads from a model how its loss is made of sums over the rows of a batch. A
// batch can be cut only for a loss that has such a form.

#ifndef BENDAY_FRONTEND_ROWS_LOSS_FORM_H_
#define BENDAY_FRONTEND_ROWS_LOSS_FORM_H_

#include <compare>
#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "core/base/status.h"
#include "core/base/tensor.h"
#include "core/ir/variable.h"
#include "core/model/model.h"
#include "core/plugin/registry.h"
#include "frontend/rows/parts.h"

namespace benday {

// A total that all terms of a sum are multiplied or divided by.
struct Factor {
  std::string tensor;
  bool divides = false;

  auto operator<=>(const Factor&) const = default;
};

// A node that combines the rows.
struct RowSum {
  enum class Form : uint8_t {
    kSum,
    kRootOfSum,
    kMean,
    kMeanOfLabels,  // An op that also has a form without its reduction.
    kSumOfLabels,
    kStock,
    kValueOfRow,  // The whole loss, of a model that takes one row.
  };

  Form form = Form::kSum;

  // The input whose filler is to be left out, and where its rows are.
  int input = 0;
  int64_t axis = 0;
  int64_t step = 1;

  bool learned = false;   // Whether it depends on a weight.
  bool per_part = false;  // The model divides it by its fixed batch size.
  std::vector<Factor> factors;

  auto operator<=>(const RowSum&) const = default;
};

// Nodes go by their first outputs.
struct LossForm {
  std::map<std::string, RowSum> sums;

  // Nodes that apply a Factor, and the input that holds the rows.
  std::map<std::string, int> factored;

  // What follows from the number of rows: tensors that are proportional to it,
  // and nodes that compute with those.
  std::set<std::string> row_counts;
  std::set<std::string> from_row_counts;

  std::set<std::string> after_sums;  // The nodes that work on totals.

  // Whether the loss is linear in the sums that are learned, as a sum of means
  // is. Otherwise they must be known before any gradient is.
  bool linear = true;

  auto operator<=>(const LossForm&) const = default;
};

// `model` is in its inference form. The error says why there is no such form.
absl::StatusOr<LossForm> FindLossForm(const Registry& registry,
                                      const Model& model,
                                      const std::string& loss,
                                      const Variables& variables,
                                      const Parts& parts);

}  // namespace benday

#endif  // BENDAY_FRONTEND_ROWS_LOSS_FORM_H_
