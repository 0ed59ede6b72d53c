#include "core/base/machine_memory.h"

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <map>
#include <optional>
#include <string>

#include "core/base/control_groups.h"
#include "gtest/gtest.h"

namespace benday {
namespace {

using Files = std::map<std::string, std::string>;

std::string RootWith(const Files& files) {
  const std::filesystem::path root = testing::TempDir() + "/machine";
  std::filesystem::remove_all(root);
  for (const auto& [name, text] : files) {
    std::filesystem::create_directories((root / name).parent_path());
    std::ofstream(root / name) << text << "\n";
  }
  return root;
}

int64_t MemoryWith(const Files& files) {
  return MachineMemoryBytes(RootWith(files));
}

std::optional<double> CoresWith(const Files& files) {
  return CpuQuotaCores(RootWith(files));
}

TEST(MachineMemory, IsTheTightestLimitOfAGroupAndThoseAboveIt) {
  EXPECT_EQ(MemoryWith({{"proc/self/cgroup", "0::/a/b/c"},
                        {"sys/fs/cgroup/a/memory.max", "3000"},
                        {"sys/fs/cgroup/a/b/memory.max", "5000"},
                        {"sys/fs/cgroup/a/b/c/memory.max", "max"},
                        {"sys/fs/cgroup/other/memory.max", "1000"}}),
            3000);
}

TEST(MachineMemory, ReadsVersion1FromInsideAContainer) {
  EXPECT_EQ(
      MemoryWith({{"proc/self/cgroup", "5:cpu:/x\n4:memory:/docker/1f"},
                  {"sys/fs/cgroup/memory/memory.limit_in_bytes", "7000"}}),
      7000);
}

TEST(MachineMemory, IsWhatIsInstalledWithoutALimit) {
  const int64_t installed = MemoryWith({});
  EXPECT_GT(installed, 1 << 26);
  EXPECT_EQ(MemoryWith({{"proc/self/cgroup", "0::/"},
                        {"sys/fs/cgroup/memory.max", "max"}}),
            installed);
}

TEST(MachineMemory, FindsAGroupBelowTheOneThatIsMounted) {
  EXPECT_EQ(MemoryWith({{"proc/self/cgroup", "4:hugetlb,memory:/docker/1f/job"},
                        {"proc/self/mountinfo",
                         "9 1 0:9 /docker/1f /g\\040m rw shared:4 - cgroup "
                         "cgroup rw,hugetlb,memory"},
                        {"g m/memory.limit_in_bytes", "7000"},
                        {"g m/job/memory.limit_in_bytes", "6000"}}),
            6000);
}

TEST(CpuQuota, IsTheTightestOfAGroupAndThoseAboveIt) {
  EXPECT_EQ(CoresWith({{"proc/self/cgroup", "0::/a/b/c"},
                       {"sys/fs/cgroup/a/cpu.max", "400000 100000"},
                       {"sys/fs/cgroup/a/b/cpu.max", "75000 50000"},
                       {"sys/fs/cgroup/a/b/c/cpu.max", "max 100000"},
                       {"sys/fs/cgroup/other/cpu.max", "1000 100000"}}),
            1.5);
  EXPECT_EQ(CoresWith({{"proc/self/cgroup", "0::/"}}), std::nullopt);
}

TEST(CpuQuota, ReadsVersion1) {
  EXPECT_EQ(CoresWith({{"proc/self/cgroup", "5:cpu,cpuacct:/a/b\n3:cpuset:/c"},
                       {"sys/fs/cgroup/cpu/a/cpu.cfs_quota_us", "300000"},
                       {"sys/fs/cgroup/cpu/a/cpu.cfs_period_us", "100000"},
                       {"sys/fs/cgroup/cpu/a/b/cpu.cfs_quota_us", "-1"},
                       {"sys/fs/cgroup/cpu/a/b/cpu.cfs_period_us", "100000"},
                       {"sys/fs/cgroup/cpu/c/cpu.cfs_quota_us", "100000"},
                       {"sys/fs/cgroup/cpu/c/cpu.cfs_period_us", "100000"}}),
            3);
}

}  // namespace
}  // namespace benday
