// The quotas that Linux's control groups, of either version, set a process.

#ifndef BENDAY_CORE_BASE_CONTROL_GROUPS_H_
#define BENDAY_CORE_BASE_CONTROL_GROUPS_H_

#include <cstdint>
#include <optional>
#include <string>

namespace benday {

// Each is the tightest of the process's own group and those above it, if any
// has one. The system's files are looked for under `root`.
std::optional<int64_t> MemoryQuotaBytes(const std::string& root = "/");
std::optional<double> CpuQuotaCores(const std::string& root = "/");

}  // namespace benday

#endif  // BENDAY_CORE_BASE_CONTROL_GROUPS_H_
