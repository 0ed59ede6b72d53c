#include "core/base/control_groups.h"

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "core/base/fork.h"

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

Words LinesOf(const fs::path& file) {
  Words lines;
  std::ifstream in(file);
  for (std::string line; std::getline(in, line);) lines.push_back(line);
  return lines;
}

// Version 2 has one hierarchy, for which `controller` is empty.
std::vector<Mount> MountsOf(const fs::path& root, const Words& table,
                            std::string_view controller) {
  std::vector<Mount> mounts = {{"/", root / "sys/fs/cgroup" / controller}};

  // Each line is ID PARENT DEVICE GROUP FOLDER ... - TYPE SOURCE OPTIONS.
  for (const std::string& line : table) {
    if (!absl::StrContains(line, " - cgroup")) continue;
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
std::set<fs::path> FoldersOf(const fs::path& root, const Words& groups,
                             const Words& mounts, std::string_view controller) {
  std::set<fs::path> folders;
  // Each line is ID:CONTROLLERS:GROUP.
  for (const std::string& line : groups) {
    const Words fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3) continue;
    if (!fields[1].empty() && !Lists(fields[1], controller)) continue;
    for (const Mount& mount :
         MountsOf(root, mounts, fields[1].empty() ? "" : controller)) {
      const fs::path below =
          fs::path(fields[2]).lexically_relative(mount.group);
      if (below.empty() || *below.begin() == "..") continue;
      fs::path folder = mount.folder;
      folders.insert(folder);
      for (const fs::path& name : below) {
        if (name != ".") folders.insert(folder /= name);
      }
    }
  }
  return folders;
}

struct Folders {
  explicit Folders(const fs::path& root) {
    const Words groups = LinesOf(root / "proc/self/cgroup");
    const Words mounts = LinesOf(root / "proc/self/mountinfo");
    memory = FoldersOf(root, groups, mounts, "memory");
    cpu = FoldersOf(root, groups, mounts, "cpu");
  }

  std::set<fs::path> memory;
  std::set<fs::path> cpu;
};

// Finding them takes as long as compiling a small model, so those of this
// process are found once. Their quotas are still read anew.
Folders FindFolders(const std::string& root) {
  if (root != "/") return Folders(root);
  const ForkDelay delay;
  static const auto* const kOwn = new Folders(root);
  return *kOwn;
}

}  // namespace

std::optional<int64_t> MemoryQuotaBytes(const std::string& root) {
  std::optional<int64_t> least;
  for (const fs::path& folder : FindFolders(root).memory) {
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
  for (const fs::path& folder : FindFolders(root).cpu) {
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
