#include "backends/ipu_sim/settings.h"

#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"

namespace benday::ipu_sim {
namespace {

// Keeps the first error, and knows which settings have not been asked for.
class Reader {
 public:
  explicit Reader(const Attributes& given) : unread_(given) {}

  template <typename T>
  void Read(std::string_view name, T& field, double low, double high) {
    absl::StrAppend(&names_, names_.empty() ? "" : ", ", name);
    const Attribute* given = unread_.Find(name);
    if (given == nullptr) return;
    const bool is_int = KindOf(*given) == AttributeKind::kInt;
    const double value = is_int ? static_cast<double>(unread_.GetInt(name))
                                : unread_.GetFloat(name, low - 1);
    if (value >= low && value <= high &&
        (is_int || std::is_same_v<T, double>)) {
      field = static_cast<T>(value);
    } else {
      status_.Update(
          Invalid("the setting '", name, "' of ipu_sim must be ",
                  std::is_same_v<T, double> ? "a number" : "an integer",
                  " from ", low, " to ", high));
    }
    unread_.Erase(name);
  }

  void Read(std::string_view name, bool& flag) { Read(name, flag, 0, 1); }

  absl::Status Finish() const {
    if (unread_.empty()) return status_;
    return Invalid("device 'ipu_sim' has no setting '", unread_.begin()->first,
                   "'; it has ", names_);
  }

 private:
  Attributes unread_;
  std::string names_;
  absl::Status status_;
};

// Moves each NAME=NUMBER of a variant such as "mk1,tiles=8" to the settings.
absl::StatusOr<BackendOptions> SplitVariant(BackendOptions options) {
  const std::string variant = std::exchange(options.variant, "");
  for (const std::string_view item : absl::StrSplit(variant, ',')) {
    const auto [name, text] = std::pair<std::string, std::string>(
        absl::StrSplit(item, absl::MaxSplits('=', 1)));
    int64_t integer = 0;
    double number = 0;
    if (name == item && options.variant.empty()) {
      options.variant = name;
    } else if (absl::SimpleAtoi(text, &integer)) {
      options.settings.Set(name, integer);
    } else if (absl::SimpleAtod(text, &number)) {
      options.settings.Set(name, number);
    } else {
      return Invalid("'", item, "' in the device 'ipu_sim:", variant,
                     "' is not of the form NAME=NUMBER");
    }
  }
  return options;
}

}  // namespace

absl::StatusOr<Settings> ReadSettings(const BackendOptions& given) {
  ABSL_ASSIGN_OR_RETURN(const BackendOptions options, SplitVariant(given));
  constexpr int kMaxCount = 1 << 16;
  Settings settings;
  ABSL_ASSIGN_OR_RETURN(settings.device, FindDevice(options.variant));
  EstimateOptions& estimate = settings.estimate;
  Arithmetic& arithmetic = settings.arithmetic;
  Reader reader(options.settings);
  reader.Read("ipus", settings.ipus, 0, kMaxCount);
  reader.Read("tiles", settings.device.tiles, 1, kMaxCount);
  reader.Read("io_tiles", estimate.io_tiles, 0, settings.device.tiles - 1);
  reader.Read("memory_proportion", estimate.memory_proportion, 0, 1);
  reader.Read("half_partials", estimate.half_partials);
  reader.Read("half_convolution_partials", estimate.half_convolution_partials);
  reader.Read("stochastic_rounding", arithmetic.stochastic_rounding);
  reader.Read("nan_on_overflow", arithmetic.nan_on_overflow);
  reader.Read("floating_point_checks", arithmetic.traps);
  reader.Read(kReportSetting, settings.report_only);
  ABSL_RETURN_IF_ERROR(reader.Finish());
  arithmetic.nan_on_overflow |= arithmetic.traps;
  return settings;
}

}  // namespace benday::ipu_sim
