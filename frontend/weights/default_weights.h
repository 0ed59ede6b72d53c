// Judges whether an initializer is a weight by its uses, values and name.

#ifndef BENDAY_FRONTEND_WEIGHTS_DEFAULT_WEIGHTS_H_
#define BENDAY_FRONTEND_WEIGHTS_DEFAULT_WEIGHTS_H_

#include <string>
#include <vector>

#include "core/model/model.h"
#include "frontend/weights/initializer_uses.h"

namespace benday {

struct Verdict {
  bool trains = false;
  std::string reason;
};

// One for each initializer, in order.
std::vector<Verdict> JudgeInitializers(const ModelGraph& graph,
                                       const InitializerUses& uses);

}  // namespace benday

#endif  // BENDAY_FRONTEND_WEIGHTS_DEFAULT_WEIGHTS_H_
