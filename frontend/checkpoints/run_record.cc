#include "frontend/checkpoints/run_record.h"

#include <cstdint>
#include <optional>
#include <string>

#include "absl/strings/numbers.h"

namespace benday {
namespace {

std::string NoteFor(const std::string& setting) {
  return setting == kBatchesSetting ? "batches" : "setting." + setting;
}

template <typename Number>
std::optional<Number> Optional(const std::string& text) {
  Number number = 0;
  if (!absl::SimpleAtoi(text, &number) || text.starts_with('-')) {
    return std::nullopt;
  }
  return number;
}

// Of the first `batches`, or else of all.
absl::StatusOr<uint64_t> ReadDigest(const Batches& data,
                                    std::optional<int64_t> batches) {
  uint64_t digest = 0;
  int64_t seen = 0;
  const absl::Status status =
      data.for_each(std::nullopt, [&](const TensorMap& batch) {
        digest += DigestRows(batch);
        return ++seen == batches ? absl::CancelledError() : absl::OkStatus();
      });
  if (seen != batches) ABSL_RETURN_IF_ERROR(status);
  return digest;
}

}  // namespace

absl::StatusOr<RunRecord> RunRecord::Read(Metadata notes,
                                          const Settings& settings) {
  RunRecord record;
  Measurement& sum = record.sum;
  if (!absl::SimpleAtoi(notes["epoch"], &record.epoch) ||
      !absl::SimpleAtoi(notes["done"], &record.done) ||
      !absl::SimpleAtod(notes["loss"], &sum.loss) ||
      !absl::SimpleAtod(notes["count"], &sum.count)) {
    return Invalid("it has no run to resume, since fit did not save it");
  }
  // Of the total and the mean, an earlier release wrote only the total.
  if (sum.count > 0) sum.loss /= sum.count;
  if (double mean = 0; absl::SimpleAtod(notes["mean"], &mean)) sum.loss = mean;
  const int64_t labels = Optional<int64_t>(notes["count"]).value_or(0);
  sum.correct = Optional<int64_t>(notes["correct"]);
  sum.judged = Optional<int64_t>(notes["judged"]).value_or(labels);
  sum.found = Optional<int64_t>(notes["found"]);
  sum.positives = Optional<int64_t>(notes["positives"]).value_or(0);
  sum.rows = Optional<int64_t>(notes["rows"]).value_or(labels);
  record.rows_done = Optional<uint64_t>(notes["rows_done"]);
  record.rows_of_epoch = Optional<uint64_t>(notes["rows_of_epoch"]);

  for (const auto& [name, value] : settings) {
    const auto saved = notes.find(NoteFor(name));
    if (saved == notes.end() || saved->second == value) continue;
    if (name == kDataSetting) return OtherDataError();
    const bool of_data = name == kBatchesSetting || name == kBatchSizeSetting;
    return Invalid("its run differs in ", name, ": it had ", saved->second,
                   ", and this one has ", value,
                   of_data ? "; use the same data and batch size" : "");
  }
  return record;
}

Metadata RunRecord::Write(const Settings& settings) const {
  Metadata notes = {{"epoch", absl::StrCat(epoch)},
                    {"done", absl::StrCat(done)},
                    {"loss", Exact(sum.loss * sum.count)},
                    {"mean", Exact(sum.loss)},
                    {"count", Exact(sum.count)},
                    {"correct", absl::StrCat(sum.correct.value_or(-1))},
                    {"judged", absl::StrCat(sum.judged)},
                    {"found", absl::StrCat(sum.found.value_or(-1))},
                    {"positives", absl::StrCat(sum.positives)},
                    {"rows", absl::StrCat(sum.rows)}};
  if (rows_done) notes["rows_done"] = absl::StrCat(*rows_done);
  if (rows_of_epoch) notes["rows_of_epoch"] = absl::StrCat(*rows_of_epoch);
  for (const auto& [name, value] : settings) {
    notes[NoteFor(name)] = value;
  }
  return notes;
}

absl::Status CheckSameRows(const RunRecord& record, const Batches& data) {
  std::optional<int64_t> batches;
  if (!record.rows_of_epoch) batches = record.done;
  const std::optional<uint64_t> expected =
      batches ? record.rows_done : record.rows_of_epoch;
  if (!expected || batches == 0) return absl::OkStatus();
  ABSL_ASSIGN_OR_RETURN(const uint64_t first, ReadDigest(data, batches));
  if (first == expected) return absl::OkStatus();
  ABSL_ASSIGN_OR_RETURN(const uint64_t second, ReadDigest(data, batches));
  return first == second ? OtherDataError() : absl::OkStatus();
}

absl::Status OtherDataError() {
  return Invalid("its run trained on other data");
}

}  // namespace benday
