// What a variable is. Its name is only a key, which no code takes apart.

#ifndef BENDAY_CORE_IR_VARIABLE_H_
#define BENDAY_CORE_IR_VARIABLE_H_

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "core/base/status.h"
#include "core/base/tensor.h"

namespace benday {

enum class VariableKind : uint8_t {
  kWeight,
  kFrozen,          // A weight that nothing writes, at the width of its file.
  kStatistic,       // Written by the forward pass.
  kSlot,            // What an optimizer keeps for a weight.
  kHyperparameter,  // A scalar, like the next.
  kCounter,         // The step or the seed.
  // These two exist only between passes: a sum over the parts of a batch, and
  // its value after the last part.
  kAccumulator,
  kTotal,
};

inline constexpr std::string_view kVariableKindNames[] = {
    "weight",         "frozen",  "statistic",   "slot",
    "hyperparameter", "counter", "accumulator", "total"};

struct VariableInfo {
  VariableKind kind = VariableKind::kWeight;
  // The weight of a slot or an accumulator, if it has one, or the accumulator
  // of a total.
  std::string of;
  // Above 1, replica r has piece r of the flattened elements. The pieces are
  // equally long, and what the last ones hold past the end is junk.
  int pieces = 1;
  // The order of a frozen weight's elements in memory, by the backend's name
  // for it, or empty for row-major. The first program that reads the weight
  // settles it for the session: until then it is absent, and a pass may choose.
  std::optional<std::string> form = "";

  bool operator==(const VariableInfo&) const = default;
};

// A variable of a session, without its elements.
struct VariableSpec {
  TensorType type;
  VariableInfo info;
  // Gives those of a frozen one, in case they decide a shape.
  std::function<absl::StatusOr<Tensor>()> read;
};

using Variables = std::map<std::string, VariableSpec, std::less<>>;

}  // namespace benday

#endif  // BENDAY_CORE_IR_VARIABLE_H_
