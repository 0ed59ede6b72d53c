#include "frontend/fit.h"

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "core/base/file.h"

namespace benday {
namespace {

using Clock = std::chrono::steady_clock;

// Sums over batches, each weighted by its count.
struct Tally {
  int64_t batches = 0;
  double loss = 0;
  int64_t count = 0;
  int64_t correct = -1;  // Stays so unless the labels are classes.

  void Add(const Measurement& batch) {
    ++batches;
    loss += batch.loss * static_cast<double>(batch.count);
    count += batch.count;
    if (batch.correct) correct = std::max<int64_t>(correct, 0) + *batch.correct;
  }

  Metrics Mean() const {
    const double total = std::max(static_cast<double>(count), 1.0);
    Metrics mean = {loss / total};
    if (correct >= 0) mean.accuracy = static_cast<double>(correct) / total;
    return mean;
  }
};

absl::StatusOr<Batches> OwnRows(const Trainer& trainer, const Batches& data) {
  if (trainer.ranks() == nullptr) return data;
  return DivideAmongRanks(*trainer.ranks(), trainer.inputs(), data);
}

// Better to hear of a fault in the validation data now than after an epoch.
absl::Status TryFirstBatch(Trainer& trainer, const Batches& data) {
  bool passed = false;
  const absl::Status status =
      data.for_each(std::nullopt, [&](const TensorMap& batch) -> absl::Status {
        ABSL_RETURN_IF_ERROR(trainer.Measure(batch, Rows::kAny).status());
        passed = true;
        return absl::CancelledError();
      });
  return passed ? absl::OkStatus() : status;
}

class Loop {
 public:
  Loop(Trainer& trainer, const Batches& data, const FitOptions& options)
      : trainer_(trainer), data_(data), options_(options) {}

  absl::StatusOr<std::vector<EpochResult>> Run() {
    ABSL_RETURN_IF_ERROR(Agree(Describe()));
    if (options_.validation) {
      ABSL_ASSIGN_OR_RETURN(const Batches own,
                            OwnRows(trainer_, *options_.validation));
      ABSL_RETURN_IF_ERROR(
          InContext("the validation data", TryFirstBatch(trainer_, own)));
    }
    ABSL_RETURN_IF_ERROR(Agree("the start of the first epoch"));
    if (!options_.resume.empty()) ABSL_RETURN_IF_ERROR(Restore());
    std::vector<EpochResult> results;
    while (epoch_ <= options_.epochs) {
      absl::StatusOr<EpochResult> result = RunEpoch();
      if (absl::IsCancelled(result.status())) ABSL_RETURN_IF_ERROR(Save());
      ABSL_RETURN_IF_ERROR(result.status());
      results.push_back(*result);
      ++epoch_;
      tally_ = {};
      ABSL_RETURN_IF_ERROR(Save());
      ABSL_RETURN_IF_ERROR(Agree(
          "the end of an epoch",
          options_.on_epoch ? options_.on_epoch(*result) : absl::OkStatus()));
    }
    return results;
  }

 private:
  absl::Status Agree(std::string_view what,
                     const absl::Status& own = absl::OkStatus()) const {
    return trainer_.ranks() != nullptr ? trainer_.ranks()->Agree(what, own)
                                       : own;
  }

  std::string Describe() const {
    return absl::StrCat("a run with epochs=", options_.epochs, " of ",
                        BatchesPerEpoch(), " batches",
                        options_.validation ? ", validation" : "",
                        options_.checkpoint.empty() ? "" : ", a checkpoint",
                        options_.resume.empty() ? "" : ", resumed");
  }

  // By any rank's clock.
  absl::StatusOr<bool> IsTimeToSave() const {
    if (options_.checkpoint.empty()) return false;
    const std::chrono::duration<double> since = Clock::now() - saved_at_;
    double due = since.count() >= options_.checkpoint_seconds ? 1 : 0;
    if (Communicator* ranks = trainer_.ranks()) {
      ABSL_RETURN_IF_ERROR(ranks->Sum("a look at the clock", {&due, 1}));
    }
    return due > 0;
  }

  absl::StatusOr<EpochResult> RunEpoch() {
    // Keyed by the step at which the epoch began, the order is new for each
    // epoch of each call, and is found again on resuming.
    constexpr uint64_t kSeedSpacing = 0x9E3779B97F4A7C15;
    const uint64_t shuffle =
        trainer_.seed() * kSeedSpacing + (trainer_.steps() - tally_.batches);
    int64_t seen = 0;
    ABSL_RETURN_IF_ERROR(data_.for_each(shuffle, [&](const TensorMap& batch) {
      return ++seen <= tally_.batches ? absl::OkStatus() : Step(batch);
    }));
    if (tally_.count == 0) {
      return Invalid("the data has no labels to train on in epoch ", epoch_);
    }

    EpochResult result = {epoch_, tally_.Mean()};
    if (options_.validation) {
      ABSL_ASSIGN_OR_RETURN(
          result.validation,
          Evaluate(trainer_, *options_.validation, options_.on_batch));
    }
    return result;
  }

  absl::Status Step(const TensorMap& batch) {
    const absl::StatusOr<Measurement> before = trainer_.Step(batch, Rows::kAny);
    if (!before.ok()) {
      return InContext(absl::StrCat("step ", trainer_.steps() + 1),
                       before.status());
    }
    tally_.Add(*before);
    ABSL_ASSIGN_OR_RETURN(const bool due, IsTimeToSave());
    if (due) ABSL_RETURN_IF_ERROR(Save());
    if (!options_.on_batch) return absl::OkStatus();
    return options_.on_batch(
        {epoch_, tally_.batches, data_.count, tally_.Mean().loss});
  }

  std::string BatchesPerEpoch() const {
    return data_.count ? absl::StrCat(*data_.count) : "an unknown number of";
  }

  absl::Status Save() {
    if (options_.checkpoint.empty()) return absl::OkStatus();
    const absl::Status saved = trainer_.Save(
        options_.checkpoint, {{"epoch", absl::StrCat(epoch_)},
                              {"done", absl::StrCat(tally_.batches)},
                              {"loss", absl::StrFormat("%.17g", tally_.loss)},
                              {"count", absl::StrCat(tally_.count)},
                              {"correct", absl::StrCat(tally_.correct)},
                              {"batches", BatchesPerEpoch()}});
    ABSL_RETURN_IF_ERROR(Agree("a checkpoint", saved));
    saved_at_ = Clock::now();
    return absl::OkStatus();
  }

  absl::Status Restore() {
    const auto read_position = [&](Metadata notes) {
      if (!absl::SimpleAtoi(notes["epoch"], &epoch_) ||
          !absl::SimpleAtoi(notes["done"], &tally_.batches) ||
          !absl::SimpleAtod(notes["loss"], &tally_.loss) ||
          !absl::SimpleAtoi(notes["count"], &tally_.count) ||
          !absl::SimpleAtoi(notes["correct"], &tally_.correct)) {
        return Invalid("it has no run to resume, since fit did not save it");
      }
      if (notes["batches"] != BatchesPerEpoch()) {
        return Invalid("its run had ", notes["batches"],
                       " batches in an epoch, and this one has ",
                       BatchesPerEpoch(), "; use the same data and batch size");
      }
      return absl::OkStatus();
    };
    const Schedule schedule = trainer_.schedule();
    ABSL_RETURN_IF_ERROR(trainer_.Restore(options_.resume, read_position));
    return trainer_.SetSchedule(schedule);
  }

  Trainer& trainer_;
  const Batches& data_;
  const FitOptions& options_;
  Clock::time_point saved_at_ = Clock::now();

  // The position in the run.
  int64_t epoch_ = 1;
  Tally tally_;
};

}  // namespace

absl::StatusOr<Metrics> Evaluate(Trainer& trainer, const Batches& data,
                                 const ProgressCallback& on_batch) {
  ABSL_ASSIGN_OR_RETURN(const Batches own, OwnRows(trainer, data));
  Tally tally;
  ABSL_RETURN_IF_ERROR(
      own.for_each(std::nullopt, [&](const TensorMap& batch) -> absl::Status {
        ABSL_ASSIGN_OR_RETURN(Measurement measurement,
                              trainer.Measure(batch, Rows::kAny));
        tally.Add(measurement);
        if (!on_batch) return absl::OkStatus();
        return on_batch({0, tally.batches, data.count, tally.Mean().loss});
      }));
  if (tally.count == 0) return Invalid("the data has no labels to evaluate on");
  return tally.Mean();
}

absl::StatusOr<std::vector<EpochResult>> Fit(Trainer& trainer,
                                             const Batches& data,
                                             const FitOptions& options) {
  std::vector<EpochResult> results;
  ABSL_RETURN_IF_ERROR(trainer.Together([&]() -> absl::Status {
    if (options.epochs < 1) {
      return Invalid("epochs must be at least 1, not ", options.epochs);
    }
    if (!options.checkpoint.empty() && trainer.writes()) {
      ABSL_RETURN_IF_ERROR(OutputFile::Create(options.checkpoint).status());
    }
    ABSL_ASSIGN_OR_RETURN(const Batches own, OwnRows(trainer, data));
    ABSL_ASSIGN_OR_RETURN(results, Loop(trainer, own, options).Run());
    return absl::OkStatus();
  }));
  return results;
}

}  // namespace benday
