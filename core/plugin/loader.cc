#include "core/plugin/loader.h"

#include <dlfcn.h>
#include <link.h>

#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <system_error>

#include "core/plugin/plugin.h"

namespace benday {
namespace {

// As the benday_plugin rule names its files.
constexpr std::string_view kPluginPrefix = "libbenday_";

using Libraries = std::map<std::string, std::string>;  // Paths by file name.

int AddIfPlugin(dl_phdr_info* library, size_t /*size*/, void* found) {
  const std::string name = std::filesystem::path(library->dlpi_name).filename();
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

}  // namespace

absl::Status LoadPlugin(const std::string& path, Registry& registry) {
  LinkedPlugins();
  const std::string context = absl::StrCat("cannot load plugin '", path, "'");
  std::error_code error;
  const std::string real_path = std::filesystem::canonical(path, error);
  if (error) return InContext(context, absl::NotFoundError(error.message()));
  if (registry.HasPlugin(real_path)) return absl::OkStatus();

  // By the given path, since the library may find others relative to it. An
  // absolute one keeps dlopen from searching the library path.
  void* library = dlopen(std::filesystem::absolute(path, error).c_str(),
                         RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  if (library == nullptr) return InContext(context, Invalid(dlerror()));
  auto* fingerprint =
      FindFunction<const char*()>(library, "BendayPluginFingerprint");
  auto* entry = FindFunction<void(Registry&)>(library, "BendayPluginMain");
  if (fingerprint == nullptr || entry == nullptr) {
    return InContext(context, Invalid("the library has no BENDAY_PLUGIN"));
  }
  if (std::string_view(fingerprint()) != BENDAY_FINGERPRINT) {
    return InContext(
        context, Invalid("it was built for ", fingerprint(),
                         ", but this is " BENDAY_FINGERPRINT "; rebuild it"));
  }
  return registry.AddPlugin(real_path, entry);
}

absl::Status LoadLinkedPlugins(Registry& registry) {
  for (const auto& [name, path] : LinkedPlugins()) {
    ABSL_RETURN_IF_ERROR(LoadPlugin(path, registry));
  }
  return absl::OkStatus();
}

}  // namespace benday
