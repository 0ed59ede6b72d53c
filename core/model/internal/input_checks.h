// Compares the inputs that a caller gives with those that a model declares.

#ifndef BENDAY_CORE_MODEL_INTERNAL_INPUT_CHECKS_H_
#define BENDAY_CORE_MODEL_INTERNAL_INPUT_CHECKS_H_

#include <string>

#include "core/base/status.h"
#include "core/base/tensor.h"
#include "core/model/import.h"
#include "core/model/model.h"

namespace benday {

absl::Status CheckInputs(const ModelGraph& graph, const TensorMap& inputs,
                         const ImportOptions& options);

// Names two inputs that give one axis different sizes, if there are any. That
// is no error in itself, since exporters reuse names carelessly, but it is the
// likely cause of one.
std::string AxisConflict(const ModelGraph& graph, const TensorMap& inputs);

}  // namespace benday

#endif  // BENDAY_CORE_MODEL_INTERNAL_INPUT_CHECKS_H_
