// Keeps a checkpoint's path, and room for its next version, for one run.

#ifndef BENDAY_FRONTEND_CHECKPOINTS_CHECKPOINT_GUARD_H_
#define BENDAY_FRONTEND_CHECKPOINTS_CHECKPOINT_GUARD_H_

#include <cstdint>
#include <list>
#include <string>
#include <utility>

#include "absl/functional/function_ref.h"
#include "core/base/file.h"
#include "core/base/status.h"

namespace benday {

class CheckpointGuard {
 public:
  // Fails if the path is in use or cannot be written, or if there is no room to
  // replace one file of that many bytes with another.
  static absl::StatusOr<CheckpointGuard> Create(const std::string& path,
                                                int64_t bytes);

  // Gives `write` the room for one file.
  absl::Status Write(absl::FunctionRef<absl::Status()> write);

 private:
  CheckpointGuard(std::string path, int64_t bytes, PathClaim claim)
      : path_(std::move(path)), bytes_(bytes), claim_(std::move(claim)) {}

  absl::Status HoldRoom();

  std::string path_;
  int64_t bytes_;
  PathClaim claim_;
  std::list<OutputFile> rooms_;
};

}  // namespace benday

#endif  // BENDAY_FRONTEND_CHECKPOINTS_CHECKPOINT_GUARD_H_
