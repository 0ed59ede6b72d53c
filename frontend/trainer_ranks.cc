// The members of Trainer that keep the ranks of a distributed run alike.

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "frontend/trainer.h"

namespace benday {
namespace {

// The shortest text that gives the number back.
std::string Exact(double number) {
  std::string text = absl::StrCat(number);
  double read = 0;
  return absl::SimpleAtod(text, &read) && read == number
             ? text
             : absl::StrFormat("%.17g", number);
}

template <typename Number>
std::string ExactOrNone(const std::optional<Number>& number) {
  return number ? Exact(static_cast<double>(*number)) : "none";
}

std::string Describe(const Hyperparameters& values) {
  return absl::StrJoin(values, " ", [](std::string* text, const auto& entry) {
    absl::StrAppend(text, entry.first, "=", Exact(entry.second));
  });
}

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

absl::Status Trainer::Together(absl::FunctionRef<absl::Status()> work) const {
  return ranks_ != nullptr ? ranks_->ShareErrors(work) : work();
}

absl::Status Trainer::CompareWithOtherRanks(
    const TrainerOptions& options) const {
  const TrainerIdentity identity = Identify(training_model_->graph, training_);
  const auto flag = [](bool value) { return value ? "on" : "off"; };
  // Causes come before their effects on the digests.
  std::vector<std::pair<std::string, std::string>> facts = {
      {"the device", options.session.device},
      {"the seed", absl::StrCat(seed_)},
      {"num_classes", ExactOrNone(options.num_classes)},
      {"the output", output_},
      {"the loss", stock_loss_ ? absl::StrCat(stock_loss_->name, " on axis ",
                                              stock_loss_->axis.value_or(-1))
                               : loss_.loss},
      {"the optimizer", training_.optimizer},
      {"the learning rate", absl::StrCat(rates_->schedule().name, " ",
                                         Describe(rates_->schedule().values))},
      {"clip_norm", ExactOrNone(options.clip_norm)},
      {"clip_tensor_norm", ExactOrNone(options.clip_tensor_norm)},
      {"clip_value", ExactOrNone(options.clip_value)},
      {"accumulate", absl::StrCat(options.accumulate)},
      {"replicas", absl::StrCat(options.replicas)},
      {"memory_budget", ExactOrNone(options.memory_budget)},
      {"shard_optimizer", flag(strategy_.optimizer_state.sharded)},
      {"keep_halves", flag(options.keep_halves)},
      {"bucket_bytes", absl::StrCat(strategy_.bucket_bytes)},
      {"the model's initializers", absl::StrCat(choices_.size())}};
  for (const WeightChoice& choice : choices_) {
    facts.emplace_back(absl::StrCat("the model's '", choice.name, "'"),
                       absl::StrCat(choice.trains ? "a trained " : "a frozen ",
                                    choice.type.ToString()));
  }
  facts.emplace_back("the model's graph or constants",
                     "digest " + identity.model);
  for (const WeightGroup& group : training_.groups) {
    for (const std::string& name : group.weights) {
      facts.emplace_back(
          absl::StrCat("the optimizer's settings for '", name, "'"),
          Describe(group.values));
    }
  }
  for (const Initializer& stored : training_model_->graph.initializers) {
    const absl::StatusOr<Tensor> value = session_->ReadVariable(stored.name);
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

absl::Status Trainer::AgreeOnStep(std::string_view what, int64_t rows) const {
  auto total = static_cast<double>(rows);
  ABSL_RETURN_IF_ERROR(ranks_->Sum(
      absl::StrCat(what, " ", steps_ + 1, " with a learning rate of ",
                   Exact(rates_->Rate(steps_))),
      {&total, 1}));
  return total > 0 ? absl::OkStatus() : Invalid("every rank's batch is empty");
}

absl::Status Trainer::SumOverRanks(Measurement& measurement,
                                   bool with_loss) const {
  std::vector<double> sums = {
      measurement.loss, static_cast<double>(measurement.count),
      static_cast<double>(measurement.correct.value_or(0))};
  ABSL_RETURN_IF_ERROR(ranks_->Sum("the end of a batch", absl::MakeSpan(sums)));
  if (with_loss) measurement.loss = sums[0];
  measurement.count = static_cast<int64_t>(sums[1]);
  if (!loss_.correct.empty()) measurement.correct = sums[2];
  return absl::OkStatus();
}

// Weighted by rows, the running means are those of the whole batch.
absl::Status Trainer::AverageStatistics(int64_t rows) {
  if (statistics_.empty()) return absl::OkStatus();
  const auto weight = static_cast<double>(rows);
  std::vector<double> sums = {weight};
  std::vector<Tensor> values;
  for (const std::string& name : statistics_) {
    ABSL_ASSIGN_OR_RETURN(values.emplace_back(), session_->ReadVariable(name));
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
    ABSL_RETURN_IF_ERROR(session_->WriteVariable(statistics_[i], mean));
  }
  return absl::OkStatus();
}

absl::Status Trainer::ShareSummary(SavedState& state) const {
  ABSL_ASSIGN_OR_RETURN(
      const std::vector<std::string> summaries,
      ranks_->Gather("restoring", writes() ? Encode(Summarize(state)) : ""));
  if (!writes()) state = FromSummary(Decode(summaries[0]));
  return absl::OkStatus();
}

absl::StatusOr<Tensor> Trainer::FromFirstRank(const Tensor& value) const {
  absl::StatusOr<Tensor> shared =
      writes() ? value : Tensor::Zeros(value.type());
  ABSL_RETURN_IF_ERROR(ranks_->Agree("restoring a variable", shared.status()));
  ABSL_RETURN_IF_ERROR(ranks_->Run({Exchange::Kind::kBroadcast,
                                    value.dtype(),
                                    {{shared->mutable_data(), value.size()}}}));
  return shared;
}

}  // namespace benday
