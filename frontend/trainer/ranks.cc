// The members of TrainerImpl that keep the ranks of a distributed run alike.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "frontend/trainer/trainer_impl.h"

namespace benday {
namespace {

// A line for each key, and one for its value.
template <typename Entries>
std::string Encode(const Entries& entries) {
  std::string text;
  for (const auto& [key, value] : entries) {
    absl::StrAppend(&text, absl::CEscape(key), "\n", absl::CEscape(value),
                    "\n");
  }
  return text;
}

Metadata Decode(std::string_view text) {
  std::vector<std::string> lines = absl::StrSplit(text, '\n');
  for (std::string& line : lines) absl::CUnescape(std::string(line), &line);
  Metadata entries;
  for (size_t i = 0; i + 1 < lines.size(); i += 2) {
    entries[lines[i]] = lines[i + 1];
  }
  return entries;
}

constexpr std::string_view kNote = "note/";
constexpr std::string_view kScheduleValue = "schedule/";

// All but the identity and the variables.
Metadata Summarize(const SavedState& state) {
  Metadata entries = {{"schedule", state.schedule.name}};
  if (state.base_rate) entries["base"] = Exact(state.base_rate);
  for (const auto& [key, value] : state.notes) {
    entries[absl::StrCat(kNote, key)] = value;
  }
  for (const auto& [key, value] : state.schedule.values) {
    entries[absl::StrCat(kScheduleValue, key)] = Exact(value);
  }
  for (const double rate : state.own_rates) {
    absl::StrAppend(&entries["rates"], Exact(rate), " ");
  }
  return entries;
}

SavedState FromSummary(Metadata entries) {
  const auto number = [](std::string_view text) {
    double value = 0;
    return absl::SimpleAtod(text, &value) ? value : 0;
  };
  SavedState state = {.schedule = {entries["schedule"]}};
  if (entries.contains("base")) state.base_rate = number(entries["base"]);
  for (const std::string_view rate :
       absl::StrSplit(entries["rates"], ' ', absl::SkipEmpty())) {
    state.own_rates.push_back(number(rate));
  }
  for (const auto& [name, value] : entries) {
    std::string_view key = name;
    if (absl::ConsumePrefix(&key, kNote)) {
      state.notes.emplace(key, value);
    } else if (absl::ConsumePrefix(&key, kScheduleValue)) {
      state.schedule.values.emplace(key, number(value));
    }
  }
  return state;
}

}  // namespace

absl::Status TrainerImpl::Together(
    absl::FunctionRef<absl::Status()> work) const {
  return ranks_ != nullptr ? ranks_->ShareErrors(work) : work();
}

absl::Status TrainerImpl::CompareWithOtherRanks() const {
  const auto flag = [](bool value) { return value ? "on" : "off"; };
  const Schedule& schedule = setup_->rates->schedule();
  Settings facts = {{"the device", options_.session.device}};
  facts.insert(facts.end(), settings_.begin(), settings_.end());
  facts.insert(
      facts.end(),
      {{"the learning rate's schedule",
        absl::StrCat(schedule.name, " ", Describe(schedule.values))},
       {"accumulate", absl::StrCat(options_.accumulate)},
       {"replicas", absl::StrCat(options_.replicas)},
       {"memory_budget", Exact(options_.memory_budget)},
       {"shard_optimizer", flag(strategy_.optimizer_state.sharded)},
       {"keep_halves", flag(options_.keep_halves)},
       {"bucket_bytes", absl::StrCat(strategy_.bucket_bytes)},
       {"the model's initializers", absl::StrCat(setup_->choices.size())}});
  for (const WeightChoice& choice : setup_->choices) {
    facts.emplace_back(absl::StrCat("the model's '", choice.name, "'"),
                       absl::StrCat(choice.trains ? "a trained " : "a frozen ",
                                    choice.type.ToString()));
  }
  ABSL_ASSIGN_OR_RETURN(const TrainerIdentity identity, setup_->Identity());
  facts.emplace_back("the model's graph or constants",
                     "digest " + identity.model);
  for (const WeightGroup& group : setup_->training.groups) {
    for (const std::string& name : group.weights) {
      facts.emplace_back(
          absl::StrCat("the optimizer's settings for '", name, "'"),
          Describe(group.values));
    }
  }
  for (const WeightChoice& stored : setup_->choices) {
    const absl::StatusOr<Tensor> value =
        setup_->session->ReadVariable(stored.name);
    if (!value.ok()) continue;  // A constant.
    facts.emplace_back(absl::StrCat("the values of '", stored.name, "'"),
                       "digest " + DigestOf({{"", *value}}));
  }

  constexpr char kWhat[] = "the creation of a trainer";
  ABSL_ASSIGN_OR_RETURN(const std::vector<std::string> first,
                        ranks_->Gather(kWhat, writes() ? Encode(facts) : ""));
  Metadata expected = Decode(first[0]);
  const auto differing = std::ranges::find_if(facts, [&](const auto& fact) {
    return expected[fact.first] != fact.second;
  });
  if (differing == facts.end()) return ranks_->Agree(kWhat);
  const std::string& theirs = expected[differing->first];
  return ranks_->Agree(
      kWhat, absl::FailedPreconditionError(absl::StrCat(
                 "it disagrees with rank 0 on ", differing->first, ": it has ",
                 differing->second, ", and rank 0 has ",
                 theirs.empty() ? "none" : theirs)));
}

// Returns the number of parts on all ranks.
absl::StatusOr<int64_t> TrainerImpl::AgreeOnStep(std::string_view what,
                                                 int64_t parts) const {
  auto total = static_cast<double>(parts);
  ABSL_RETURN_IF_ERROR(ranks_->Sum(
      absl::StrCat(what, " ", steps_ + 1, " with a learning rate of ",
                   Exact(setup_->rates->Rate(steps_))),
      {&total, 1}));
  if (total == 0) return Invalid("every rank's batch is empty");
  return static_cast<int64_t>(total);
}

absl::Status TrainerImpl::SumOverRanks(Measurement& measurement,
                                       bool with_loss) const {
  int64_t correct = measurement.correct.value_or(0);
  int64_t found = measurement.found.value_or(0);
  const std::array counts = {&correct, &measurement.judged, &found,
                             &measurement.positives, &measurement.rows};
  std::vector<double> sums = {measurement.loss, measurement.count};
  for (const int64_t* count : counts)
    sums.push_back(static_cast<double>(*count));
  ABSL_RETURN_IF_ERROR(ranks_->Sum("the end of a batch", absl::MakeSpan(sums)));
  if (with_loss) measurement.loss = sums[0];
  measurement.count = sums[1];
  for (size_t i = 0; i < counts.size(); ++i) {
    *counts[i] = static_cast<int64_t>(sums[i + 2]);
  }
  if (!setup_->loss.correct.empty()) measurement.correct = correct;
  if (!setup_->loss.found.empty()) measurement.found = found;
  return absl::OkStatus();
}

absl::Status TrainerImpl::SumOverRanks(TensorMap& totals) const {
  std::vector<double> sums;
  for (const auto& [name, total] : totals) {
    std::ranges::copy(total.values<double>(), std::back_inserter(sums));
  }
  ABSL_RETURN_IF_ERROR(
      ranks_->Sum(absl::StrCat("the ", sums.size(), " sums of the loss"),
                  absl::MakeSpan(sums)));
  const double* next = sums.data();
  for (auto& [name, total] : totals) {
    std::copy_n(next, total.size(), total.mutable_values<double>().begin());
    next += total.size();
  }
  return absl::OkStatus();
}

// Weighted by rows, the running means are those of the whole batch.
absl::Status TrainerImpl::AverageStatistics(int64_t rows) {
  const std::vector<std::string>& statistics = setup_->statistics;
  if (statistics.empty()) return absl::OkStatus();
  const auto weight = static_cast<double>(rows);
  std::vector<double> sums = {weight};
  std::vector<Tensor> values;
  for (const std::string& name : statistics) {
    ABSL_ASSIGN_OR_RETURN(values.emplace_back(),
                          setup_->session->ReadVariable(name));
    for (const double x : values.back().ToDoubles()) sums.push_back(x * weight);
  }
  ABSL_RETURN_IF_ERROR(
      ranks_->Sum("the running statistics", absl::MakeSpan(sums)));
  for (size_t i = 1; i < sums.size(); ++i) sums[i] /= sums[0];
  const double* next = &sums[1];
  for (size_t i = 0; i < values.size(); next += values[i++].size()) {
    ABSL_ASSIGN_OR_RETURN(const Tensor mean,
                          Tensor::Borrow({DType::kF64, values[i].shape()}, next)
                              .Cast(values[i].dtype()));
    ABSL_RETURN_IF_ERROR(setup_->session->WriteVariable(statistics[i], mean));
  }
  return absl::OkStatus();
}

absl::Status TrainerImpl::ShareSummary(SavedState& state) const {
  ABSL_ASSIGN_OR_RETURN(
      const std::vector<std::string> summaries,
      ranks_->Gather("restoring", writes() ? Encode(Summarize(state)) : ""));
  if (!writes()) state = FromSummary(Decode(summaries[0]));
  return absl::OkStatus();
}

absl::StatusOr<Tensor> TrainerImpl::FromFirstRank(const Tensor& value) const {
  absl::StatusOr<Tensor> shared =
      writes() ? value : Tensor::Zeros(value.type());
  ABSL_RETURN_IF_ERROR(ranks_->Agree("restoring a variable", shared.status()));
  ABSL_RETURN_IF_ERROR(ranks_->Run({Exchange::Kind::kBroadcast,
                                    value.dtype(),
                                    {{shared->mutable_data(), value.size()}}}));
  return shared;
}

}  // namespace benday
