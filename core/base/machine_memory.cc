#include "core/base/machine_memory.h"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <string>

#include "core/base/control_groups.h"

namespace benday {

int64_t MachineMemoryBytes(const std::string& root) {
  int64_t bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  for (const auto resource : {RLIMIT_AS, RLIMIT_DATA}) {
    if (rlimit limit{}; getrlimit(resource, &limit) == 0) {
      bytes = static_cast<int64_t>(std::min<rlim_t>(bytes, limit.rlim_cur));
    }
  }
  return std::min(bytes, MemoryQuotaBytes(root).value_or(bytes));
}

}  // namespace benday
