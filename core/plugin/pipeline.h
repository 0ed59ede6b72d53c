// Runs the registered passes in order.

#ifndef BENDAY_CORE_PLUGIN_PIPELINE_H_
#define BENDAY_CORE_PLUGIN_PIPELINE_H_

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/status.h"
#include "core/ir/program.h"
#include "core/plugin/pass.h"

namespace benday {

// Stands for the point before the first pass.
inline constexpr char kImportPass[] = "import";

struct PipelineOptions {
  std::vector<std::string> disabled_passes;
  std::string stop_after;  // The name of a pass; if empty, all of them run.

  // For a backend that hands a program on to another: which of that one's
  // passes the program still needs. By default, all.
  std::function<bool(const PassDef&)> needs;
};

// Verifies the program after each change, and names a pass that breaks it.
absl::Status RunPipeline(Program& program, std::string_view backend_name,
                         const PassContext& context,
                         const PipelineOptions& options = {});

}  // namespace benday

#endif  // BENDAY_CORE_PLUGIN_PIPELINE_H_
