#include "core/plugin/loader.h"

#include <dlfcn.h>
#include <link.h>

#include <cstdlib>
#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include "absl/strings/str_split.h"
#include "absl/strings/string_view.h"
#include "core/plugin/internal/library_file.h"
#include "core/plugin/plugin.h"

namespace benday {
namespace {

namespace fs = std::filesystem;

constexpr char kPathVariable[] = "BENDAY_PLUGIN_PATH";

// As the benday_plugin rule names its files.
constexpr std::string_view kPluginPrefix = "libbenday_";

using Libraries = std::map<std::string, std::string>;  // Paths by file name.

int AddIfPlugin(dl_phdr_info* library, size_t /*size*/, void* found) {
  const std::string name = fs::path(library->dlpi_name).filename();
  if (name.starts_with(kPluginPrefix)) {
    static_cast<Libraries*>(found)->emplace(name, library->dlpi_name);
  }
  return 0;
}

// The plugins that were in the process before this library opened any.
const Libraries& LinkedPlugins() {
  static const Libraries* const kLinked = [] {
    auto* found = new Libraries();
    dl_iterate_phdr(AddIfPlugin, found);
    return found;
  }();
  return *kLinked;
}

template <typename Function>
Function* FindFunction(void* library, const char* name) {
  return reinterpret_cast<Function*>(dlsym(library, name));
}

absl::Status NoPlugin() {
  return Invalid("the library is not a plugin: it has no BENDAY_PLUGIN");
}

absl::Status CheckFingerprint(std::string_view fingerprint) {
  if (fingerprint == BENDAY_FINGERPRINT) return absl::OkStatus();
  return Invalid("it was built for ", fingerprint,
                 ", but this is " BENDAY_FINGERPRINT "; rebuild it");
}

// From the file alone, so that no code of a wrong library runs, and so that
// the cause shows even if the library could not be linked.
absl::Status CheckFile(const std::string& path) {
  if (std::error_code error; fs::is_directory(path, error)) {
    return Invalid("it is a folder; name a library in it");
  }
  ABSL_ASSIGN_OR_RETURN(const LibraryFile file, ReadLibraryFile(path));
  if (!file.is_plugin) return NoPlugin();
  return CheckFingerprint(file.fingerprint.value_or(BENDAY_FINGERPRINT));
}

absl::Status LinkError(std::string_view message) {
  return Invalid(message,
                 "; provide what it needs, or rebuild it with this version of "
                 "Benday and its toolchain");
}

using Entry = void(Registry&);

absl::StatusOr<Entry*> FindEntry(void* library) {
  auto* fingerprint = FindFunction<const char*()>(library, kFingerprintSymbol);
  auto* entry = FindFunction<Entry>(library, kEntrySymbol);
  if (fingerprint == nullptr || entry == nullptr) return NoPlugin();
  ABSL_RETURN_IF_ERROR(
      CheckFingerprint(absl::NullSafeStringView(fingerprint())));
  return entry;
}

// Other libraries may lie beside the plugins, but not under a plugin's name.
bool IsMeantAsPlugin(const fs::path& path) {
  if (path.extension() != ".so") return false;
  if (path.filename().string().starts_with(kPluginPrefix)) return true;
  const absl::StatusOr<LibraryFile> file = ReadLibraryFile(path);
  return !file.ok() || file->is_plugin;
}

absl::Status LoadFileOrFolder(const std::string& path, Registry& registry) {
  std::error_code error;
  if (!fs::is_directory(path, error)) return LoadPlugin(path, registry);
  std::set<std::string> files;
  for (fs::directory_iterator file(path, error), end; !error && file != end;
       file.increment(error)) {
    if (IsMeantAsPlugin(file->path())) files.insert(file->path());
  }
  if (error) return Invalid("cannot read '", path, "': ", error.message());
  for (const std::string& file : files) {
    ABSL_RETURN_IF_ERROR(LoadPlugin(file, registry));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status LoadPlugin(const std::string& path, Registry& registry) {
  LinkedPlugins();
  const std::string context = absl::StrCat("cannot load plugin '", path, "'");
  std::error_code error;
  const std::string real_path = fs::canonical(path, error);
  if (error) return InContext(context, absl::NotFoundError(error.message()));
  if (registry.HasPlugin(real_path)) return absl::OkStatus();
  ABSL_RETURN_IF_ERROR(InContext(context, CheckFile(path)));

  // By the given path, since the library may find others relative to it. An
  // absolute one keeps dlopen from searching the library path.
  void* library =
      dlopen(fs::absolute(path, error).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) return InContext(context, LinkError(dlerror()));
  const absl::StatusOr<Entry*> entry = FindEntry(library);
  const absl::Status status = entry.ok() ? registry.AddPlugin(real_path, *entry)
                                         : InContext(context, entry.status());
  // Left open, it would hide a mended file of the same name from dlopen.
  if (!status.ok()) dlclose(library);
  return status;
}

absl::Status LoadLinkedPlugins(Registry& registry) {
  for (const auto& [name, path] : LinkedPlugins()) {
    ABSL_RETURN_IF_ERROR(LoadPlugin(path, registry));
  }
  return absl::OkStatus();
}

absl::Status LoadDefaultPlugins(Registry& registry) {
  ABSL_RETURN_IF_ERROR(LoadLinkedPlugins(registry));
  const std::vector<std::string> paths =
      absl::StrSplit(absl::NullSafeStringView(std::getenv(kPathVariable)), ':',
                     absl::SkipEmpty());
  for (const std::string& path : paths) {
    ABSL_RETURN_IF_ERROR(
        InContext(kPathVariable, LoadFileOrFolder(path, registry)));
  }
  return absl::OkStatus();
}

}  // namespace benday
