// What the fuzzer runs on each input. Any input may be refused; a crash, a hang
// or a status that is not OK is a finding.

#ifndef BENDAY_TESTS_FUZZ_TARGETS_H_
#define BENDAY_TESTS_FUZZ_TARGETS_H_

#include <string>
#include <string_view>

#include "core/base/status.h"
#include "core/ir/graph.h"

namespace benday::fuzz {

// Reads a model and writes it back, compiles it for inference or for training,
// and runs it if that is quick.
absl::Status TryOnnx(std::string_view bytes);

// Parses text IR and prints it back, and runs it if that is quick.
absl::Status TryIr(std::string_view text);

// Restores a trainer from the file as it is, and from its tensors under a valid
// checksum, and takes a step.
absl::Status TryCheckpoint(std::string_view bytes);

// For the three above.

// One of the linked backends.
std::string PickDevice(size_t choice);

// Whether all tensors are small and all loops short.
bool IsQuick(const Graph& graph);

// Passes a refusal, but not the report of a broken invariant.
inline absl::Status UnlessRefused(const absl::Status& status) {
  return absl::IsInternal(status) ? status : absl::OkStatus();
}

}  // namespace benday::fuzz

#endif  // BENDAY_TESTS_FUZZ_TARGETS_H_
