#include "core/plugin/communicator.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_join.h"
#include "core/base/interruption.h"

namespace benday {
namespace {

using Kind = Exchange::Kind;

// FNV-1a, which unlike std::hash is the same in every build.
int64_t Hash(std::string_view text) {
  uint64_t hash = 0xCBF29CE484222325;
  for (const char c : text) {
    hash = (hash ^ static_cast<uint8_t>(c)) * 0x100000001B3;
  }
  return static_cast<int64_t>(hash >> 1);
}

// A report is a status code as one character, and then the error's message or
// what the rank has reached.
absl::StatusCode CodeOf(const std::string& report) {
  return static_cast<absl::StatusCode>(report[0]);
}

absl::Status Summarize(const std::vector<std::string>& reports) {
  const auto other = std::ranges::find_if(
      reports, [&](const std::string& each) { return each != reports[0]; });
  if (other == reports.end()) return {CodeOf(reports[0]), reports[0].substr(1)};

  constexpr size_t kMaxCauses = 3;
  absl::StatusCode code = absl::StatusCode::kOk;
  std::vector<std::string> causes;
  for (auto report = reports.begin(); report != reports.end(); ++report) {
    if (CodeOf(*report) == absl::StatusCode::kOk ||
        causes.size() == kMaxCauses ||
        std::ranges::find(reports, *report) != report) {
      continue;
    }
    if (causes.empty()) code = CodeOf(*report);
    causes.push_back(absl::StrCat("rank ", report - reports.begin(), ": ",
                                  report->substr(1)));
  }
  if (!causes.empty()) return {code, absl::StrJoin(causes, "; ")};
  return absl::FailedPreconditionError(absl::StrCat(
      "the ranks disagree: rank 0 is at ", reports[0].substr(1), ", but rank ",
      other - reports.begin(), " is at ", other->substr(1)));
}

}  // namespace

absl::Status Communicator::Agree(std::string_view what,
                                 const absl::Status& own) {
  // The others are in the middle of other exchanges.
  if (IsInInterruption()) {
    return absl::FailedPreconditionError(
        "a signal's handler cannot reach the other ranks in the middle of a "
        "call; raise an exception there, or set a flag");
  }
  const int64_t number = ++agreements_;
  absl::Status status = Compare(what, own);
  if (!status.ok()) last_failure_ = number;
  return status;
}

absl::Status Communicator::Compare(std::string_view what,
                                   const absl::Status& own) {
  const int64_t hash = Hash(what);
  std::array<int64_t, 3> highest = {hash, -hash, own.ok() ? 0 : 1};
  const absl::Status lost = Run({Kind::kAllReduce,
                                 DType::kI64,
                                 {{highest.data(), std::ssize(highest)}},
                                 Exchange::Combine::kMax});
  if (!lost.ok()) return own.ok() ? lost : own;
  if (highest[0] == -highest[1] && highest[2] == 0) return absl::OkStatus();
  std::string report(1, static_cast<char>(own.code()));
  report += own.ok() ? what : own.message();
  ABSL_ASSIGN_OR_RETURN(const std::vector<std::string> reports,
                        GatherTexts(report));
  ABSL_ASSIGN_OR_RETURN(const std::vector<std::string> tags,
                        GatherTexts(TagOf(own)));
  return Tagged(Summarize(reports), std::ranges::max(tags));
}

absl::Status Communicator::ShareErrors(absl::FunctionRef<absl::Status()> work) {
  const int64_t before = agreements_;
  absl::Status status = work();
  const bool shared = last_failure_ > before && last_failure_ == agreements_;
  return status.ok() || shared ? status : Agree("", status);
}

absl::Status Communicator::Sum(std::string_view what,
                               absl::Span<double> values) {
  ABSL_RETURN_IF_ERROR(Agree(what));
  return Run(
      {Kind::kAllReduce, DType::kF64, {{values.data(), std::ssize(values)}}});
}

absl::StatusOr<std::vector<std::string>> Communicator::Gather(
    std::string_view what, std::string_view text) {
  ABSL_RETURN_IF_ERROR(Agree(what));
  return GatherTexts(text);
}

absl::StatusOr<std::vector<std::string>> Communicator::GatherTexts(
    std::string_view text) {
  std::vector<int64_t> lengths(size());
  lengths[rank()] = std::ssize(text);
  ABSL_RETURN_IF_ERROR(
      Run({Kind::kAllGather, DType::kI64, {{lengths.data(), size()}}}));
  const int64_t stride = std::ranges::max(lengths);
  std::string all(stride * size(), '\0');
  all.replace(stride * rank(), text.size(), text);
  ABSL_RETURN_IF_ERROR(
      Run({Kind::kAllGather, DType::kU8, {{all.data(), std::ssize(all)}}}));
  std::vector<std::string> texts;
  texts.reserve(size());
  for (int r = 0; r < size(); ++r) {
    texts.push_back(all.substr(stride * r, lengths[r]));
  }
  return texts;
}

}  // namespace benday
