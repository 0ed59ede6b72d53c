// Holds the cpu backend to the reference one, on each instruction set that this
// machine has.

#ifndef BENDAY_BACKENDS_CPU_TESTING_MATCHING_H_
#define BENDAY_BACKENDS_CPU_TESTING_MATCHING_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "core/testing/testing.h"

namespace benday {

// Calls `body` with the name of each, while the kernels are held to it.
void ForEachInstructionSet(absl::FunctionRef<void(std::string_view)> body);

// On random inputs. With `variants`, which must compute what `text` does, the
// cpu backend runs each of those in its place.
void ExpectCpuMatches(const std::string& text, double tolerance,
                      const std::vector<RunOptions>& runs,
                      std::vector<std::string> variants = {});

}  // namespace benday

#endif  // BENDAY_BACKENDS_CPU_TESTING_MATCHING_H_
