// Looks for infinities and NaNs.

#ifndef BENDAY_CORE_BASE_FINITE_H_
#define BENDAY_CORE_BASE_FINITE_H_

#include "core/base/tensor_type.h"

namespace benday {

// Holds for any type that is no float.
bool AllFinite(const TensorType& type, const void* elements);

}  // namespace benday

#endif  // BENDAY_CORE_BASE_FINITE_H_
