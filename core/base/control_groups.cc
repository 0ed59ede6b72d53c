#include "core/base/control_groups.h"

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"

namespace benday {
namespace {

namespace fs = std::filesystem;
using Words = std::vector<std::string>;

// Where one group of a hierarchy, and all below it, can be seen.
struct Mount {
  fs::path group;
  fs::path folder;
};

bool Lists(std::string_view list, std::string_view item) {
  const Words items = absl::StrSplit(list, ',');
  return std::ranges::count(items, item) > 0;
}

std::string Unescaped(std::string_view path) {
  return absl::StrReplaceAll(path, {{"\\040", " "}, {"\\134", "\\"}});
}

// Version 2 has one hierarchy, for which `controller` is empty.
std::vector<Mount> MountsOf(const fs::path& root, std::string_view controller) {
  std::vector<Mount> mounts = {{"/", root / "sys/fs/cgroup" / controller}};
  std::ifstream table(root / "proc/self/mountinfo");
  // Each line is ID PARENT DEVICE GROUP FOLDER ... - TYPE SOURCE OPTIONS.
  for (std::string line; std::getline(table, line);) {
    const Words words = absl::StrSplit(line, ' ');
    if (words.size() < 10) continue;
    const std::string& type = words.end()[-3];
    if (controller.empty()
            ? type == "cgroup2"
            : type == "cgroup" && Lists(words.back(), controller)) {
      const fs::path folder = Unescaped(words[4]);
      mounts.push_back({Unescaped(words[3]), root / folder.relative_path()});
    }
  }
  return mounts;
}

// Of the process's groups and those above them. Some may not exist.
std::vector<fs::path> FoldersOf(const fs::path& root,
                                std::string_view controller) {
  std::vector<fs::path> folders;
  std::ifstream groups(root / "proc/self/cgroup");
  // Each line is ID:CONTROLLERS:GROUP.
  for (std::string line; std::getline(groups, line);) {
    const Words fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3) continue;
    if (!fields[1].empty() && !Lists(fields[1], controller)) continue;
    for (const Mount& mount :
         MountsOf(root, fields[1].empty() ? "" : controller)) {
      const fs::path below =
          fs::path(fields[2]).lexically_relative(mount.group);
      if (below.empty() || *below.begin() == "..") continue;
      folders.push_back(mount.folder);
      for (const fs::path& name : below) {
        folders.push_back(folders.back() / name);
      }
    }
  }
  return folders;
}

}  // namespace

std::optional<int64_t> MemoryQuotaBytes(const std::string& root) {
  std::optional<int64_t> least;
  for (const fs::path& folder : FoldersOf(root, "memory")) {
    for (const char* file : {"memory.max", "memory.limit_in_bytes"}) {
      if (int64_t bytes = 0; std::ifstream(folder / file) >> bytes) {
        least = std::min(least.value_or(bytes), bytes);
      }
    }
  }
  return least;
}

std::optional<double> CpuQuotaCores(const std::string& root) {
  std::optional<double> least;
  for (const fs::path& folder : FoldersOf(root, "cpu")) {
    double quota = 0;
    double period = 0;
    const bool found = (std::ifstream(folder / "cpu.max") >> quota >> period) ||
                       (std::ifstream(folder / "cpu.cfs_quota_us") >> quota &&
                        std::ifstream(folder / "cpu.cfs_period_us") >> period);
    if (found && quota > 0 && period > 0) {
      least = std::min(least.value_or(quota / period), quota / period);
    }
  }
  return least;
}

}  // namespace benday
