#include "frontend/fit.h"

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "frontend/checkpoints/checkpoint_guard.h"
#include "frontend/checkpoints/run_record.h"
#include "frontend/trainer/trainer_impl.h"

namespace benday {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int kTimeForEachSave = 20;  // With saves_sparingly.

Metrics MetricsOf(const Measurement& sum) {
  return {sum.loss, sum.accuracy(), sum.f1()};
}

absl::StatusOr<Batches> OwnRows(TrainerImpl& trainer, const Batches& data) {
  if (trainer.ranks() == nullptr) return data;
  return DivideAmongRanks(trainer, data);
}

// With `as_whole`, the mean over the batches does not do for a loss that has no
// sums.
absl::StatusOr<Metrics> MeasureAll(TrainerImpl& trainer, const Batches& data,
                                   const ProgressCallback& on_batch,
                                   bool as_whole) {
  ABSL_ASSIGN_OR_RETURN(const Batches own, OwnRows(trainer, data));
  Measurement sum;
  int64_t done = 0;
  ABSL_RETURN_IF_ERROR(
      own.for_each(std::nullopt, [&](const TensorMap& batch) -> absl::Status {
        ABSL_ASSIGN_OR_RETURN(
            sum, data.count == 1 && done == 0
                     ? trainer.Measure(batch, Rows::kAny)
                     : trainer.MeasureMore(sum, batch, Rows::kAny));
        if (as_whole && !sum.summed.ok()) {
          return Invalid(
              sum.summed.message(), "; give a batch_size that holds ",
              "all the data, or a list of batches for the mean over them");
        }
        ++done;
        if (!on_batch) return absl::OkStatus();
        return on_batch({0, done, data.count, sum.loss});
      }));
  if (sum.count == 0) return Invalid("the data has no labels to evaluate on");
  return MetricsOf(sum);
}

// Better to hear of a fault in the validation data now than after an epoch.
absl::Status TryFirstBatch(TrainerImpl& trainer, const Batches& data) {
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
  Loop(TrainerImpl& trainer, const Batches& data, const FitOptions& options)
      : trainer_(trainer), data_(data), options_(options) {}

  absl::StatusOr<std::vector<EpochResult>> Run() {
    ABSL_RETURN_IF_ERROR(Start());
    std::vector<EpochResult> results;
    while (at_.epoch <= options_.epochs) {
      absl::StatusOr<EpochResult> result = RunEpoch();
      if (absl::IsCancelled(result.status())) ABSL_RETURN_IF_ERROR(Save());
      ABSL_RETURN_IF_ERROR(result.status());
      results.push_back(*result);
      at_ = {.epoch = at_.epoch + 1, .rows_of_epoch = at_.rows_done};
      const bool may_skip =
          options_.saves_sparingly && at_.epoch <= options_.epochs;
      ABSL_ASSIGN_OR_RETURN(
          const bool due,
          HasPassed(may_skip ? kTimeForEachSave * seconds_to_save_ : 0));
      if (due) ABSL_RETURN_IF_ERROR(Save());
      const absl::Status shown = Agree(
          "the end of an epoch",
          options_.on_epoch ? options_.on_epoch(*result) : absl::OkStatus());
      if (absl::IsCancelled(shown) && !due) ABSL_RETURN_IF_ERROR(Save());
      ABSL_RETURN_IF_ERROR(shown);
    }
    return results;
  }

 private:
  absl::Status Start() {
    if (!options_.checkpoint.empty() && trainer_.writes()) {
      ABSL_ASSIGN_OR_RETURN(
          CheckpointGuard guard,
          CheckpointGuard::Create(options_.checkpoint,
                                  trainer_.CheckpointBytes()));
      guard_.emplace(std::move(guard));
    }
    ABSL_RETURN_IF_ERROR(Agree(Describe()));
    if (options_.validation) {
      ABSL_ASSIGN_OR_RETURN(const Batches own,
                            OwnRows(trainer_, *options_.validation));
      ABSL_RETURN_IF_ERROR(
          InContext("the validation data", TryFirstBatch(trainer_, own)));
    }
    ABSL_RETURN_IF_ERROR(Agree("the start of the first epoch"));
    if (!options_.checkpoint.empty() || !options_.resume.empty()) {
      ABSL_RETURN_IF_ERROR(ListSettings());
    }
    if (!options_.resume.empty()) ABSL_RETURN_IF_ERROR(Restore());
    if (!data_.count || at_.epoch > options_.epochs) return absl::OkStatus();
    return CheckHasRate(options_.epochs,
                        static_cast<double>(options_.epochs - at_.epoch) *
                            static_cast<double>(*data_.count));
  }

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

  std::string BatchesPerEpoch() const {
    return data_.count ? absl::StrCat(*data_.count) : "an unknown number of";
  }

  absl::Status ListSettings() {
    settings_ = options_.settings;
    if (data_.batch_size) {
      settings_.emplace_back(kBatchSizeSetting,
                             absl::StrCat(*data_.batch_size));
    }
    settings_.emplace_back(kBatchesSetting, BatchesPerEpoch());
    if (data_.fingerprint) {
      ABSL_ASSIGN_OR_RETURN(std::string digest, data_.fingerprint());
      settings_.emplace_back(kDataSetting, std::move(digest));
    }
    settings_.insert(settings_.end(), trainer_.settings().begin(),
                     trainer_.settings().end());
    return absl::OkStatus();
  }

  // For an epoch that starts so many steps after the present one did.
  absl::Status CheckHasRate(int64_t epoch, double later) const {
    constexpr double kFar = 1e18;
    const int64_t first = trainer_.steps() - at_.done +
                          static_cast<int64_t>(std::min(later, kFar));
    const std::optional<int64_t> end = trainer_.rates().EndedBy(first);
    if (!end) return absl::OkStatus();
    return Invalid("epoch ", epoch,
                   " would train nothing: it starts after step ", first,
                   ", and the learning rate's schedule ends at 0 with step ",
                   *end, "; set lr to a longer schedule, or to a rate");
  }

  // Since the last save, by any rank's clock.
  absl::StatusOr<bool> HasPassed(double seconds) const {
    if (options_.checkpoint.empty()) return false;
    const std::chrono::duration<double> since = Clock::now() - saved_at_;
    double due = since.count() >= seconds ? 1 : 0;
    if (Communicator* ranks = trainer_.ranks()) {
      if (options_.saves_sparingly && !trainer_.writes()) due = 0;
      ABSL_RETURN_IF_ERROR(ranks->Sum("a look at the clock", {&due, 1}));
    }
    return due > 0;
  }

  absl::StatusOr<EpochResult> RunEpoch() {
    ABSL_RETURN_IF_ERROR(CheckHasRate(at_.epoch, 0));
    // Keyed by the step at which the epoch began, the order is new for each
    // epoch of each call, and is found again on resuming.
    constexpr uint64_t kSeedSpacing = 0x9E3779B97F4A7C15;
    const uint64_t shuffle =
        trainer_.seed() * kSeedSpacing + (trainer_.steps() - at_.done);

    // Rows are digested before the ranks divide them.
    std::optional<uint64_t> rows_read;
    Batches watched = data_;
    if (!settings_.empty() && !data_.fingerprint) {
      watched.for_each = [&](std::optional<uint64_t> key,
                             const Batches::Visitor& visit) {
        return data_.for_each(key, [&](const TensorMap& batch) {
          rows_read = rows_read.value_or(0) + DigestRows(batch);
          return visit(batch);
        });
      };
    }
    ABSL_ASSIGN_OR_RETURN(const Batches own, OwnRows(trainer_, watched));
    int64_t seen = 0;
    ABSL_RETURN_IF_ERROR(own.for_each(shuffle, [&](const TensorMap& batch) {
      if (++seen > at_.done) return Step(batch, rows_read);
      const bool differs = !data_.can_reread && seen == at_.done &&
                           at_.rows_done && at_.rows_done != rows_read;
      return differs ? Refusal(OtherDataError()) : absl::OkStatus();
    }));
    if (at_.sum.count == 0) {
      return Invalid("the data has no labels to train on in epoch ", at_.epoch);
    }

    EpochResult result = {at_.epoch, MetricsOf(at_.sum)};
    if (options_.validation) {
      // Its batches are to the loss what those of training are.
      ABSL_ASSIGN_OR_RETURN(result.validation,
                            MeasureAll(trainer_, *options_.validation,
                                       options_.on_batch, /*as_whole=*/false));
    }
    return result;
  }

  absl::Status Step(const TensorMap& batch, std::optional<uint64_t> rows_read) {
    const absl::StatusOr<Measurement> before = trainer_.Step(batch, Rows::kAny);
    if (absl::IsDataLoss(before.status())) return before.status();
    if (!before.ok()) {
      return InContext(absl::StrCat("step ", trainer_.steps() + 1),
                       before.status());
    }
    ++at_.done;
    at_.sum.Add(*before);
    at_.rows_done = rows_read;
    ABSL_ASSIGN_OR_RETURN(const bool due,
                          HasPassed(options_.checkpoint_seconds));
    if (due) ABSL_RETURN_IF_ERROR(Save());
    if (!options_.on_batch) return absl::OkStatus();
    return options_.on_batch(
        {at_.epoch, at_.done, data_.count, at_.sum.loss, before->loss});
  }

  absl::Status Save() {
    if (options_.checkpoint.empty()) return absl::OkStatus();
    const Clock::time_point start = Clock::now();
    const auto save = [&] {
      return trainer_.Save(options_.checkpoint, at_.Write(settings_));
    };
    ABSL_RETURN_IF_ERROR(
        Agree("a checkpoint", guard_ ? guard_->Write(save) : save()));
    saved_at_ = Clock::now();
    seconds_to_save_ = std::chrono::duration<double>(saved_at_ - start).count();
    return absl::OkStatus();
  }

  absl::Status Refusal(const absl::Status& cause) const {
    return InContext(absl::StrCat("cannot restore '", options_.resume, "'"),
                     cause);
  }

  absl::Status Restore() {
    Settings compared = settings_;
    std::erase_if(compared, [&](const auto& setting) {
      return std::ranges::count(options_.may_differ, setting.first) > 0;
    });
    const auto accept = [&](Metadata notes) -> absl::Status {
      ABSL_ASSIGN_OR_RETURN(at_, RunRecord::Read(std::move(notes), compared));
      if (data_.fingerprint || !data_.can_reread) return absl::OkStatus();
      return Agree("the data of the checkpoint", CheckSameRows(at_, data_));
    };
    const Schedule schedule = trainer_.schedule();
    const bool was_set = trainer_.rates().base() != 0;
    ABSL_RETURN_IF_ERROR(trainer_.Restore(options_.resume, accept));
    return was_set ? trainer_.SetSchedule(schedule) : absl::OkStatus();
  }

  TrainerImpl& trainer_;
  const Batches& data_;
  const FitOptions& options_;
  Settings settings_;  // Empty without a checkpoint.
  std::optional<CheckpointGuard> guard_;
  Clock::time_point saved_at_ = Clock::now();
  double seconds_to_save_ = 0;
  RunRecord at_;
};

}  // namespace

absl::StatusOr<Metrics> Evaluate(Trainer& trainer, const Batches& data,
                                 const ProgressCallback& on_batch) {
  return MeasureAll(TrainerImpl::Of(trainer), data, on_batch,
                    data.batch_size.has_value());
}

absl::StatusOr<std::vector<EpochResult>> Fit(Trainer& trainer,
                                             const Batches& data,
                                             const FitOptions& options) {
  std::vector<EpochResult> results;
  TrainerImpl& impl = TrainerImpl::Of(trainer);
  ABSL_RETURN_IF_ERROR(impl.Together([&]() -> absl::Status {
    if (options.epochs < 1) {
      return Invalid("epochs must be at least 1, not ", options.epochs);
    }
    ABSL_ASSIGN_OR_RETURN(results, Loop(impl, data, options).Run());
    return absl::OkStatus();
  }));
  return results;
}

}  // namespace benday
