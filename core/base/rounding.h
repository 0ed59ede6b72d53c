// Counts in whole units.

#ifndef BENDAY_CORE_BASE_ROUNDING_H_
#define BENDAY_CORE_BASE_ROUNDING_H_

#include <cstdint>

namespace benday {

// The quotient, rounded up. `unit` must be positive.
constexpr int64_t CeilDiv(int64_t count, int64_t unit) {
  return (count / unit) + (count % unit > 0 ? 1 : 0);
}

constexpr int64_t RoundUp(int64_t count, int64_t unit) {
  return CeilDiv(count, unit) * unit;
}

}  // namespace benday

#endif  // BENDAY_CORE_BASE_ROUNDING_H_
