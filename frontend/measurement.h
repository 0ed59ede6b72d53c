// How a model does on some rows.

#ifndef BENDAY_FRONTEND_MEASUREMENT_H_
#define BENDAY_FRONTEND_MEASUREMENT_H_

#include <cstdint>
#include <optional>

#include "core/base/status.h"
#include "core/base/tensor.h"

namespace benday {

struct Measurement {
  // Takes in further rows. The losses weigh as much as they have counts.
  void Add(const Measurement& more);

  std::optional<double> accuracy() const;

  // Over all labels, for rows that have several yes-or-no labels each.
  std::optional<double> f1() const;

  double loss = 0;

  // What the loss is a mean of: a stock loss's labels or their weights, or else
  // the rows.
  double count = 0;

  // If the labels are classes: how many answers are right, of those that were
  // judged. A set of labels is one answer.
  std::optional<int64_t> correct;
  int64_t judged = 0;

  // For yes-or-no labels: how many of the yeses were predicted, and how many
  // labels and predictions say yes.
  std::optional<int64_t> found;
  int64_t positives = 0;

  int64_t rows = 0;

  // What Evaluate() keeps of a loss that is the model's own: the
  // totals that it is made of, or else why it has none.
  TensorMap totals;
  absl::Status summed;
};

}  // namespace benday

#endif  // BENDAY_FRONTEND_MEASUREMENT_H_
