#include "backends/cpu/onednn_loader.h"

#include <dlfcn.h>

#include <filesystem>
#include <system_error>

#include "core/base/fork.h"
#include "core/base/status.h"

namespace benday::cpu {
namespace {

constexpr char kLibraryFile[] = "libbenday_onednn.so";

// A build reaches this plugin through a link in another folder.
std::filesystem::path FindOwnFolder() {
  Dl_info own = {};
  if (dladdr(kLibraryFile, &own) == 0) return {};
  std::error_code error;
  return std::filesystem::canonical(own.dli_fname, error).parent_path();
}

// Found as the plugin loads, since a relative path would not outlast a chdir().
// NOLINTNEXTLINE(bugprone-throwing-static-initialization)
const auto* const kOwnFolder = new std::filesystem::path(FindOwnFolder());

using Opened = absl::StatusOr<const OneDnnRoutines*>;

Opened Open() {
  void* library =
      dlopen((*kOwnFolder / kLibraryFile).c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry =
      library != nullptr ? dlsym(library, "BendayOneDnnRoutines") : nullptr;
  if (entry == nullptr) {
    return absl::NotFoundError(
        absl::StrCat("oneDNN cannot be loaded: ", dlerror()));
  }
  return reinterpret_cast<decltype(&BendayOneDnnRoutines)>(entry)(
      {RunOnTeam, IsOnTeam});
}

const Opened& Library() {
  const ForkDelay delay;
  static const auto* const kOpened = new Opened(Open());
  return *kOpened;
}

absl::StatusOr<Kernel> Refuse(const Node& /*node*/,
                              const KernelContext& /*context*/) {
  return Library().status();
}

// It claims every node, or plain loops would take them without a word.
constexpr OneDnnRoutines kAbsent = {
    .has_matrix_units = [] { return false; },
    .has_matmul = [](const Node&) { return true; },
    .prepare_matmul = Refuse,
    .has_convolution = [](const Node&) { return true; },
    .prepare_convolution = Refuse};

}  // namespace

const OneDnnRoutines& OneDnn() { return *Library().value_or(&kAbsent); }

}  // namespace benday::cpu
