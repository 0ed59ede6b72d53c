// The encodings of the types for which IsStorageOnly() holds.

#ifndef BENDAY_CORE_BASE_INTERNAL_STORAGE_TYPE_H_
#define BENDAY_CORE_BASE_INTERNAL_STORAGE_TYPE_H_

#include <cstdint>

#include "core/base/dtype.h"

namespace benday {

// Exact.
double DecodeStored(DType dtype, uint8_t bits);

// The nearest value of a float of 8 or 4 bits. Ties go to the even neighbour,
// or up for a type without a mantissa. What is out of range becomes an infinity
// if the type has one, else NaN if it has that, and else its largest value.
uint8_t EncodeNarrowFloat(DType dtype, double value);

}  // namespace benday

#endif  // BENDAY_CORE_BASE_INTERNAL_STORAGE_TYPE_H_
