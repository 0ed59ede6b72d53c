#include "core/plugin/pipeline.h"

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/interruption.h"
#include "core/ir/verifier.h"
#include "core/plugin/registry.h"

namespace benday {
namespace {

absl::Status CheckOptions(const Registry& registry,
                          const std::vector<const PassDef*>& passes,
                          const PipelineOptions& options) {
  for (const std::string& name : options.disabled_passes) {
    ABSL_ASSIGN_OR_RETURN(const PassDef* pass, registry.GetPass(name));
    if (pass->required) {
      return Invalid("the pass '", name, "' cannot be switched off");
    }
  }
  if (options.stop_after.empty() || options.stop_after == kImportPass) {
    return absl::OkStatus();
  }
  std::string names = kImportPass;
  for (const PassDef* pass : passes) {
    if (pass->name == options.stop_after) return absl::OkStatus();
    absl::StrAppend(&names, ", ", pass->name);
  }
  return Invalid("no pass named '", options.stop_after,
                 "' runs on this device; choose from ", names);
}

absl::Status VerifyAfter(const PassDef& pass, const Program& program) {
  absl::Status status = Verify(*program.graph);
  if (status.ok() && program.plan) {
    status = VerifyPlan(*program.graph, *program.plan);
  }
  if (status.ok()) return status;
  return Internal("the pass '", pass.name,
                  "' broke the program: ", status.message());
}

}  // namespace

absl::Status RunPipeline(Program& program, std::string_view backend_name,
                         const PassContext& context,
                         const PipelineOptions& options) {
  ABSL_ASSIGN_OR_RETURN(const std::vector<const PassDef*> passes,
                        context.registry.Passes(backend_name));
  ABSL_RETURN_IF_ERROR(CheckOptions(context.registry, passes, options));
  ABSL_RETURN_IF_ERROR(Verify(*program.graph));
  if (options.stop_after == kImportPass) return absl::OkStatus();
  for (const PassDef* pass : passes) {
    ABSL_RETURN_IF_ERROR(CheckInterruption());
    if (std::ranges::count(options.disabled_passes, pass->name) == 0 &&
        (options.needs == nullptr || options.needs(*pass))) {
      ABSL_ASSIGN_OR_RETURN(const bool changed, pass->run(program, context));
      if (changed) ABSL_RETURN_IF_ERROR(VerifyAfter(*pass, program));
      // A plan goes by ids.
      if (!program.plan) program.graph->Compact();
    }
    if (pass->name == options.stop_after) break;
  }
  return absl::OkStatus();
}

}  // namespace benday
