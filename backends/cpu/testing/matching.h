// Holds the cpu backend to the reference one, on each instruction set that this
// machine has.

#ifndef BENDAY_BACKENDS_CPU_TESTING_MATCHING_H_
#define BENDAY_BACKENDS_CPU_TESTING_MATCHING_H_

#include <string>
#include <vector>

#include "core/testing/testing.h"

namespace benday {

// On random inputs. With `variants`, which must compute what `text` does, the
// cpu backend runs each of those in its place.
void ExpectCpuMatches(const std::string& text, double tolerance,
                      const std::vector<RunOptions>& runs,
                      std::vector<std::string> variants = {});

}  // namespace benday

#endif  // BENDAY_BACKENDS_CPU_TESTING_MATCHING_H_
