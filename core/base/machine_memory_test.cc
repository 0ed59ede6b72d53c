#include "core/base/internal/machine_memory.h"

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <map>
#include <string>

#include "gtest/gtest.h"

namespace benday {
namespace {

int64_t MemoryWith(const std::map<std::string, std::string>& files) {
  const std::filesystem::path root = testing::TempDir() + "/machine";
  std::filesystem::remove_all(root);
  for (const auto& [name, text] : files) {
    std::filesystem::create_directories((root / name).parent_path());
    std::ofstream(root / name) << text << "\n";
  }
  return MachineMemoryBytes(root);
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

}  // namespace
}  // namespace benday
