// Named tensors in a safetensors file.

#ifndef BENDAY_CORE_SESSION_CHECKPOINT_H_
#define BENDAY_CORE_SESSION_CHECKPOINT_H_

#include <functional>
#include <map>
#include <string>

#include "core/base/status.h"
#include "core/base/tensor.h"

namespace benday {

struct Checkpoint {
  TensorMap tensors;
  std::map<std::string, std::string, std::less<>> metadata;

  // Tensors that were read are views of the mapped file. This lets go of the
  // pages read so far, so that going through a large file takes little memory.
  std::function<void()> release_pages = [] {};
};

// The file appears whole or not at all.
absl::Status WriteCheckpoint(const Checkpoint& checkpoint,
                             const std::string& path);

// The tensors are read-only. Refuses a file that is truncated or whose header
// contradicts itself.
absl::StatusOr<Checkpoint> ReadCheckpoint(const std::string& path);

}  // namespace benday

#endif  // BENDAY_CORE_SESSION_CHECKPOINT_H_
