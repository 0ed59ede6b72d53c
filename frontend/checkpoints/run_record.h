// What Fit() keeps in a checkpoint's notes: where its run is, and which run
// that is.

#ifndef BENDAY_FRONTEND_CHECKPOINTS_RUN_RECORD_H_
#define BENDAY_FRONTEND_CHECKPOINTS_RUN_RECORD_H_

#include <cstdint>
#include <optional>
#include <string>

#include "core/base/status.h"
#include "frontend/batches.h"
#include "frontend/checkpoints/saved_state.h"
#include "frontend/checkpoints/settings.h"
#include "frontend/measurement.h"

namespace benday {

// The settings that describe the data.
inline constexpr char kBatchSizeSetting[] = "the batch size";
inline constexpr char kBatchesSetting[] = "the batches in an epoch";
inline constexpr char kDataSetting[] = "the data";

struct RunRecord {
  // Refuses the notes of a run with other `settings`. One that they lack, as
  // those of an earlier release do, is not compared.
  static absl::StatusOr<RunRecord> Read(Metadata notes,
                                        const Settings& settings);
  Metadata Write(const Settings& settings) const;

  int64_t epoch = 1;
  int64_t done = 0;  // Batches of that epoch.
  Measurement sum;   // Over those.

  // For data without a fingerprint, sums of DigestRows(): over those batches,
  // and over the last whole epoch.
  std::optional<uint64_t> rows_done;
  std::optional<uint64_t> rows_of_epoch;
};

// Reads data that has no fingerprint, and refuses it if it is not the record's.
// Data that differs each time it is read, as augmented data does, passes.
absl::Status CheckSameRows(const RunRecord& record, const Batches& data);

absl::Status OtherDataError();

}  // namespace benday

#endif  // BENDAY_FRONTEND_CHECKPOINTS_RUN_RECORD_H_
