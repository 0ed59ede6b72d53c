#include "frontend/checkpoints/checkpoint_guard.h"

#include <cstdint>
#include <filesystem>
#include <string>
#include <system_error>
#include <utility>

namespace benday {

absl::StatusOr<CheckpointGuard> CheckpointGuard::Create(const std::string& path,
                                                        int64_t bytes) {
  ABSL_RETURN_IF_ERROR(OutputFile::Create(path).status());
  ABSL_ASSIGN_OR_RETURN(PathClaim claim, PathClaim::Create(path));
  CheckpointGuard guard(path, bytes, std::move(claim));
  ABSL_RETURN_IF_ERROR(guard.HoldRoom());
  if (std::error_code error; !std::filesystem::exists(path, error)) {
    ABSL_RETURN_IF_ERROR(guard.HoldRoom());
  }
  return guard;
}

absl::Status CheckpointGuard::HoldRoom() {
  ABSL_ASSIGN_OR_RETURN(OutputFile room, OutputFile::Create(path_));
  ABSL_RETURN_IF_ERROR(room.HoldRoom(bytes_));
  rooms_.push_back(std::move(room));
  return absl::OkStatus();
}

absl::Status CheckpointGuard::Write(absl::FunctionRef<absl::Status()> write) {
  if (!rooms_.empty()) rooms_.pop_back();
  ABSL_RETURN_IF_ERROR(write());
  // The room of the file that was replaced. If another program has taken it,
  // the next write may still find some.
  if (rooms_.empty()) HoldRoom().IgnoreError();
  return absl::OkStatus();
}

}  // namespace benday
