// Learning-rate schedules. Each rises linearly from 0 to `lr` over the first
// `warmup` steps. All but "constant" then fall to `end`, which they reach at
// step `steps` and keep.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <numbers>
#include <string>
#include <utility>

#include "core/plugin/plugin.h"
#include "optimizers/common.h"

namespace benday {
namespace {

constexpr double kRequired = std::numeric_limits<double>::quiet_NaN();

// The share of the fall that is still to come, at a progress from 0 to 1.
using Curve = double (*)(const Hyperparameters&, double progress);

double WarmedUp(const Hyperparameters& values, int64_t step) {
  const double warmup = values.at("warmup");
  const auto done = static_cast<double>(step);
  return values.at(kLearningRate) * (done < warmup ? done / warmup : 1);
}

absl::Status ValidateFall(const Hyperparameters& values) {
  if (values.at("steps") <= values.at("warmup")) {
    return Invalid("steps (", values.at("steps"),
                   ") must be more than warmup (", values.at("warmup"), ")");
  }
  return RefuseNegatives(values);
}

ScheduleDef Falling(std::string name, Curve curve, Hyperparameters own = {}) {
  own.insert({{kLearningRate, kRequired},
              {"steps", kRequired},
              {"warmup", 0},
              {"end", 0}});
  const auto rate = [curve](const Hyperparameters& values, int64_t step) {
    const double warmup = values.at("warmup");
    const double progress =
        (static_cast<double>(step) - warmup) / (values.at("steps") - warmup);
    if (progress < 0) return WarmedUp(values, step);
    return std::lerp(values.at("end"), values.at(kLearningRate),
                     curve(values, std::min(progress, 1.0)));
  };
  return {std::move(name), std::move(own), ValidateFall, rate};
}

double Linear(const Hyperparameters& /*values*/, double progress) {
  return 1 - progress;
}

double Cosine(const Hyperparameters& /*values*/, double progress) {
  return (1 + std::cos(std::numbers::pi * progress)) / 2;
}

double Polynomial(const Hyperparameters& values, double progress) {
  return std::pow(1 - progress, values.at("power"));
}

// BERT's: the fall is counted from step 0, and the warm-up hides its start.
double PolynomialDecay(const Hyperparameters& values, int64_t step) {
  const auto done = static_cast<double>(step);
  if (done < values.at("warmup")) return WarmedUp(values, step);
  return std::lerp(
      values.at("end"), values.at(kLearningRate),
      Polynomial(values, std::min(done / values.at("steps"), 1.0)));
}

absl::Status ValidateDecay(const Hyperparameters& values) {
  if (values.at("steps") == 0) return Invalid("steps cannot be 0");
  return RefuseNegatives(values);
}

void AddSchedules(Registry& registry) {
  registry.AddSchedule({"constant",
                        {{kLearningRate, kRequired}, {"warmup", 0}},
                        RefuseNegatives,
                        WarmedUp});
  registry.AddSchedule(Falling("linear", Linear));
  registry.AddSchedule(Falling("cosine", Cosine));
  registry.AddSchedule(Falling("polynomial", Polynomial, {{"power", 1}}));
  registry.AddSchedule({"polynomial_decay",
                        {{kLearningRate, kRequired},
                         {"steps", kRequired},
                         {"warmup", 0},
                         {"end", 1e-4},
                         {"power", 10}},
                        ValidateDecay,
                        PolynomialDecay});
}

}  // namespace
}  // namespace benday

BENDAY_PLUGIN(registry) { benday::AddSchedules(registry); }
