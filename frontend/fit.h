// The loops around a Trainer. In a distributed run, every rank calls them with
// the same data and options, and works on its own rows of each batch.

#ifndef BENDAY_FRONTEND_FIT_H_
#define BENDAY_FRONTEND_FIT_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "core/base/status.h"
#include "frontend/batches.h"
#include "frontend/checkpoints/settings.h"
#include "frontend/trainer.h"

namespace benday {

struct Metrics {
  double loss = 0;
  std::optional<double> accuracy;  // If the labels are classes.
  std::optional<double> f1;        // If each row has several yes-or-no labels.
};

struct EpochResult {
  int64_t epoch = 0;  // The first is 1.
  Metrics training;   // Over its steps, each before its update.
  std::optional<Metrics> validation;
};

// Where a loop is, after a batch.
struct Progress {
  int64_t epoch = 0;  // Is 0 while evaluating.
  int64_t done = 0;   // Batches of this pass.
  std::optional<int64_t> total;
  double loss = 0;       // The mean so far.
  double step_loss = 0;  // That of this batch, while training.
};

// An error from a callback ends the loop, which returns that error.
using ProgressCallback = std::function<absl::Status(const Progress&)>;

struct FitOptions {
  int64_t epochs = 1;
  std::optional<Batches> validation;  // Evaluated after each epoch.

  // A file to save to: after each epoch, every `checkpoint_seconds`, and when
  // the data or a callback stops the loop with absl::CancelledError.
  std::string checkpoint;
  double checkpoint_seconds = 600;

  // A checkpoint whose run is to continue until it has had `epochs`. It must
  // have had the same data and settings. The trainer keeps its own schedule, so
  // that a run can be made longer.
  std::string resume;

  ProgressCallback on_batch;
  std::function<absl::Status(const EpochResult&)> on_epoch;

  // More that must be the same for resuming, beside the trainer's.
  Settings settings;
  std::vector<std::string> may_differ;  // Names of some that are only recorded.

  // Whether to skip the save after an epoch while saving would take more than a
  // twentieth of the time. The last epoch is always saved.
  bool saves_sparingly = false;
};

// The result is that of all the data as one batch. A loss that ties the rows of
// a batch together gets the mean over the batches, unless they were split from
// one whole, which is then refused.
absl::StatusOr<Metrics> Evaluate(Trainer& trainer, const Batches& data,
                                 const ProgressCallback& on_batch = nullptr);

// Returns a result for each epoch that it finished.
absl::StatusOr<std::vector<EpochResult>> Fit(Trainer& trainer,
                                             const Batches& data,
                                             const FitOptions& options);

}  // namespace benday

#endif  // BENDAY_FRONTEND_FIT_H_
