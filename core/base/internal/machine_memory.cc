#include "core/base/internal/machine_memory.h"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

#include "absl/strings/str_split.h"

namespace benday {
namespace {

namespace fs = std::filesystem;

// A group is bound by those above it too. In a container, the path of the group
// may not exist, and the limit is at the mount point.
void ApplyGroupLimits(const fs::path& mount, const fs::path& group,
                      const char* file, int64_t& bytes) {
  for (fs::path at = group.relative_path();; at = at.parent_path()) {
    if (int64_t limit = 0; std::ifstream(mount / at / file) >> limit) {
      bytes = std::min(bytes, limit);
    }
    if (at.empty()) return;
  }
}

}  // namespace

int64_t MachineMemoryBytes(const std::string& root) {
  int64_t bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  for (const auto resource : {RLIMIT_AS, RLIMIT_DATA}) {
    if (rlimit limit{}; getrlimit(resource, &limit) == 0) {
      bytes = static_cast<int64_t>(std::min<rlim_t>(bytes, limit.rlim_cur));
    }
  }
  const fs::path mount = fs::path(root) / "sys/fs/cgroup";
  std::ifstream groups(fs::path(root) / "proc/self/cgroup");
  // Each line is ID:CONTROLLERS:PATH, with no controllers in version 2.
  for (std::string line; std::getline(groups, line);) {
    const std::vector<std::string> fields =
        absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3) continue;
    if (fields[1].empty()) {
      ApplyGroupLimits(mount, fields[2], "memory.max", bytes);
    } else if (fields[1] == "memory") {
      ApplyGroupLimits(mount / "memory", fields[2], "memory.limit_in_bytes",
                       bytes);
    }
  }
  return bytes;
}

}  // namespace benday
