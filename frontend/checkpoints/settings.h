// The settings of a run as text, for comparing it with another.

#ifndef BENDAY_FRONTEND_CHECKPOINTS_SETTINGS_H_
#define BENDAY_FRONTEND_CHECKPOINTS_SETTINGS_H_

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "core/plugin/optimizer.h"

namespace benday {

// Names and values. Causes come before their effects.
using Settings = std::vector<std::pair<std::string, std::string>>;

// The shortest text that gives the number back, or "none".
std::string Exact(std::optional<double> number);

std::string Describe(const Hyperparameters& values);

}  // namespace benday

#endif  // BENDAY_FRONTEND_CHECKPOINTS_SETTINGS_H_
