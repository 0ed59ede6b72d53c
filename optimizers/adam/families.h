// The parts of the plugin for Adam and its kin.

#ifndef BENDAY_OPTIMIZERS_ADAM_FAMILIES_H_
#define BENDAY_OPTIMIZERS_ADAM_FAMILIES_H_

#include "core/base/status.h"
#include "core/plugin/optimizer.h"
#include "core/plugin/registry.h"

namespace benday {

// Correcting the bias divides by 1 - beta^t.
inline absl::Status ExpectBetasBelowOne(const Hyperparameters& values) {
  for (const char* name : {"beta1", "beta2"}) {
    if (values.at(name) >= 1) {
      return Invalid(name, " must be below 1, but is ", values.at(name));
    }
  }
  return absl::OkStatus();
}

void AddAdam(Registry& registry);
void AddAdamVariants(Registry& registry);

}  // namespace benday

#endif  // BENDAY_OPTIMIZERS_ADAM_FAMILIES_H_
