#include "frontend/job.h"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "core/plugin/loader.h"

namespace benday {
namespace {

namespace fs = std::filesystem;

constexpr char kCommunicator[] = "mpi";
constexpr char kPluginFile[] = "libbenday_mpi.so";
constexpr char kLibraryFile[] = "libmpi.so.40";  // Open MPI 3 to 5.

std::string_view Environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

struct Launch {
  std::string_view variable;
  int processes = 1;
};

// A batch script has its job's number of tasks, but is itself one process.
bool IsBatchScript() {
  return !Environment("SLURM_JOB_ID").empty() &&
         Environment("SLURM_STEP_ID").empty() &&
         Environment("SLURM_PROCID") == "0";
}

// Launchers may nest, as mpirun does in srun, so the innermost comes first.
Launch FindLaunch() {
  const bool is_task = !Environment("SLURM_PROCID").empty() && !IsBatchScript();
  for (const auto& [variable, applies] :
       {std::pair("OMPI_COMM_WORLD_SIZE", true), std::pair("PMI_SIZE", true),
        std::pair("MV2_COMM_WORLD_SIZE", true),
        std::pair("WORLD_SIZE", !Environment("RANK").empty()),
        std::pair("FLUX_JOB_SIZE", true),
        std::pair("SLURM_STEP_NUM_TASKS", true),
        std::pair("SLURM_NTASKS", is_task)}) {
    if (int count = 0;
        applies && absl::SimpleAtoi(Environment(variable), &count)) {
      return {variable, std::max(count, 1)};
    }
  }
  return {};
}

absl::Status CannotJoin(const Launch& launch) {
  return absl::FailedPreconditionError(absl::StrCat(
      launch.variable, " says that a launcher started ", launch.processes,
      " processes, but Open MPI cannot join them, so each would train alone; ",
      "start them with Open MPI's mpirun or with srun --mpi=pmix"));
}

// The library must be that of the mpirun in use, which need not be the one that
// the dynamic linker would find.
std::vector<fs::path> PlacesOfLibrary() {
  std::vector<fs::path> places;
  if (const auto folder = Environment("OMPI_LIBDIR_LOC"); !folder.empty()) {
    places.push_back(fs::path(folder) / kLibraryFile);
  }
  for (const std::string_view folder :
       absl::StrSplit(Environment("PATH"), ':', absl::SkipEmpty())) {
    std::error_code error;
    const fs::path mpirun = fs::canonical(fs::path(folder) / "mpirun", error);
    if (error) continue;
    for (const char* lib : {"lib", "lib64"}) {
      places.push_back(mpirun.parent_path().parent_path() / lib / kLibraryFile);
    }
    break;
  }
  places.emplace_back(kLibraryFile);
  return places;
}

// Globally, since Open MPI's own components look its symbols up there.
absl::Status LoadOpenMpi() {
  constexpr int kFlags = RTLD_NOW | RTLD_GLOBAL | RTLD_NODELETE;
  if (dlopen(kLibraryFile, kFlags | RTLD_NOLOAD) != nullptr) {
    return absl::OkStatus();
  }
  std::string cause;
  for (const fs::path& place : PlacesOfLibrary()) {
    std::error_code error;
    if (place.has_parent_path() && !fs::exists(place, error)) continue;
    if (dlopen(place.c_str(), kFlags) != nullptr) return absl::OkStatus();
    if (cause.empty()) cause = dlerror();
  }
  return absl::NotFoundError(absl::StrCat(
      "distributed training needs Open MPI, which cannot be loaded (", cause,
      "); install it, and put its mpirun on PATH"));
}

// An installation has it beside the other plugins, and a build in a folder
// beside those of the other backends.
absl::StatusOr<fs::path> FindPlugin() {
  std::vector<fs::path> loaded;
  dl_iterate_phdr(
      [](dl_phdr_info* library, size_t /*size*/, void* paths) {
        static_cast<decltype(loaded)*>(paths)->emplace_back(library->dlpi_name);
        return 0;
      },
      &loaded);
  for (const fs::path& library : loaded) {
    if (!library.filename().string().starts_with("libbenday_")) continue;
    std::error_code error;
    const fs::path folder = fs::canonical(library, error).parent_path();
    for (const fs::path& place : {folder, folder.parent_path() / "mpi"}) {
      if (fs::exists(place / kPluginFile, error)) return place / kPluginFile;
    }
  }
  return absl::NotFoundError(
      absl::StrCat("distributed training needs the plugin ", kPluginFile,
                   ", which is not beside the other plugins"));
}

}  // namespace

int LaunchedProcesses() { return FindLaunch().processes; }

absl::StatusOr<std::shared_ptr<Communicator>> JoinMpiJob(Registry& registry) {
  const Launch launch = FindLaunch();
  // Without PMIx, Open MPI either ends the process or makes it a job of one.
  if (launch.processes > 1 && Environment("OMPI_COMM_WORLD_SIZE").empty() &&
      Environment("PMIX_NAMESPACE").empty()) {
    return CannotJoin(launch);
  }
  if (!registry.GetCommunicator(kCommunicator).ok()) {
    ABSL_RETURN_IF_ERROR(LoadOpenMpi());
    ABSL_ASSIGN_OR_RETURN(const fs::path plugin, FindPlugin());
    ABSL_RETURN_IF_ERROR(LoadPlugin(plugin, registry));
  }
  ABSL_ASSIGN_OR_RETURN(const CommunicatorDef* def,
                        registry.GetCommunicator(kCommunicator));
  ABSL_ASSIGN_OR_RETURN(std::shared_ptr<Communicator> ranks, def->create());
  if (ranks->size() < launch.processes) return CannotJoin(launch);
  return ranks;
}

}  // namespace benday
