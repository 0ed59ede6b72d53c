// A simulated IPU. It checks that a program respects the devices' separate
// memories and fits their tiles, and says how long it would take. The numbers
// come from a copy of the program that the host's backend runs.

#include "core/plugin/plugin.h"

#include <algorithm>
#include <cstdint>
#include <limits>
#include <memory>
#include <string>
#include <utility>

#include "backends/host/report.h"
#include "backends/host/residence.h"
#include "backends/ipu_sim/model/estimate.h"
#include "backends/ipu_sim/numbers.h"
#include "backends/ipu_sim/rounding.h"
#include "backends/ipu_sim/settings.h"
#include "core/ir/rewrite.h"
#include "core/plugin/pipeline.h"

namespace benday::ipu_sim {
namespace {

constexpr char kBackend[] = "ipu_sim";

// The chip has no wider integers, so the host narrows them as it sends them.
absl::Status CheckNarrows(Value input, const void* elements) {
  const auto fits = [&](int64_t x) {
    return input.dtype() == DType::kI64 ? std::in_range<int32_t>(x)
                                        : std::in_range<uint32_t>(x);
  };
  const auto* first = static_cast<const int64_t*>(elements);
  if (std::all_of(first, first + input.size(), fits)) return absl::OkStatus();
  return Invalid("input '", input.name(),
                 "' has a value that does not fit the IPU's 32-bit integers");
}

class SimulatedProgram final : public Executable {
 public:
  explicit SimulatedProgram(host::Report report) : report_(std::move(report)) {}

  // Takes `program` through the host's own passes and the last sections.
  absl::Status Load(const Registry& registry, Backend& host, Program program) {
    program_ = std::move(program);
    const auto needs = [](const PassDef& pass) {
      return pass.section >= Section::kBackend || !pass.backend.empty() ||
             pass.name == "lower";
    };
    ABSL_RETURN_IF_ERROR(RunPipeline(program_, kHostBackend, {registry, host},
                                     {.needs = needs}));
    ABSL_ASSIGN_OR_RETURN(code_, host.Compile(program_));
    return absl::OkStatus();
  }

  int64_t arena_bytes() const override {
    return code_ != nullptr ? code_->arena_bytes() : 0;
  }
  int64_t streaming_arena_bytes() const override {
    return code_ != nullptr ? code_->streaming_arena_bytes() : 0;
  }
  // With its copy of the program, and its report.
  int64_t held_bytes() const override {
    return code_ != nullptr ? 4 * code_->held_bytes() : 0;
  }

  absl::Status Run(const RunArgs& args) override {
    if (code_ == nullptr) return Invalid("this program is only for a report");
    const Values& parameters = program_.graph->parameters();
    for (size_t i = 0; i < args.parameters.size(); ++i) {
      const Value parameter = parameters[i % parameters.size()];
      if (parameter.kind() == ValueKind::kInput &&
          IsInteger(parameter.dtype()) && ByteWidth(parameter.dtype()) == 8) {
        ABSL_RETURN_IF_ERROR(CheckNarrows(parameter, args.parameters[i]));
      }
    }
    return code_->Run(args);
  }

  absl::StatusOr<std::string> Report() const override {
    return host::ToJson(report_);
  }

 private:
  host::Report report_;
  Program program_;
  std::unique_ptr<Executable> code_;
};

class Simulator final : public Backend {
 public:
  Simulator(const Registry& registry, Settings settings,
            std::unique_ptr<Backend> host)
      : registry_(registry),
        settings_(std::move(settings)),
        host_(std::move(host)) {}

  DeviceMemory& memory() override { return host_->memory(); }

  // An IPU has no fused attention, and holds its scores in memory.
  bool Supports(const Node& node) const override {
    return !node.is(op::kAttention) && !node.is(op::kAttentionGrad) &&
           host_->Supports(node);
  }

  absl::StatusOr<std::unique_ptr<Executable>> Compile(
      const Program& program) override {
    if (program.distributed) {
      return Unsupported("the simulated IPU cannot take part in a distributed ",
                         "run; give it replicas instead");
    }
    ABSL_RETURN_IF_ERROR(CheckTypes(*program.graph));
    ABSL_ASSIGN_OR_RETURN(const host::Residence residence,
                          host::FindResidence(program));
    if (const int needed = residence.devices * program.local_replicas();
        settings_.ipus > 0 && needed > settings_.ipus) {
      return Invalid("the program needs ", needed, " IPUs, but the device has ",
                     settings_.ipus);
    }
    ABSL_ASSIGN_OR_RETURN(host::Report report,
                          Estimate(registry_, program, residence,
                                   settings_.device, settings_.estimate));
    if (!settings_.report_only && report.tiled && report.tiled->overflows()) {
      return absl::ResourceExhaustedError(ExplainOverflow(report, program));
    }
    auto simulated = std::make_unique<SimulatedProgram>(std::move(report));
    if (settings_.report_only) return simulated;
    Program copy = {.replicas = program.replicas,
                    .processes = program.processes};
    ABSL_ASSIGN_OR_RETURN(copy.graph, WithArithmetic(registry_, *program.graph,
                                                     settings_.arithmetic));
    ABSL_RETURN_IF_ERROR(simulated->Load(registry_, *host_, std::move(copy)));
    return simulated;
  }

 private:
  const Registry& registry_;
  Settings settings_;
  std::unique_ptr<Backend> host_;
};

absl::StatusOr<std::unique_ptr<Backend>> Create(const Registry& registry,
                                                const BackendOptions& options) {
  ABSL_ASSIGN_OR_RETURN(Settings settings, ReadSettings(options));
  ABSL_ASSIGN_OR_RETURN(const BackendDef* def,
                        registry.GetBackend(kHostBackend));
  ABSL_ASSIGN_OR_RETURN(
      std::unique_ptr<Backend> host,
      def->create(registry, {.threads = options.threads,
                             .communicator = options.communicator}));
  return std::make_unique<Simulator>(registry, std::move(settings),
                                     std::move(host));
}

// Stochastic rounding draws on these, also in a model with nothing random.
absl::StatusOr<bool> AddSeed(Program& program, const PassContext& /*context*/) {
  for (const auto& [name, counter] : Counters()) {
    if (!program.graph->FindParameter(name))
      program.graph->AddVariable(name, counter.type, counter.info);
  }
  return true;
}

// As a program for an IPU has it: each step gives halves, and the backward pass
// reads the probabilities that the forward pass has left.
absl::StatusOr<bool> WriteOutAttention(Program& program,
                                       const PassContext& context) {
  const auto narrow = [](Builder& b, const Node& node) {
    if (node.attrs().Has("narrow")) return Value();
    return b.Emit(op::kAttention, node.inputs(),
                  Attributes(node.attrs()).Set("narrow", 1));
  };
  ABSL_RETURN_IF_ERROR(
      Rewrite(context.registry, *program.graph, {{op::kAttention, narrow}})
          .status());
  return Decompose(context.registry, *program.graph,
                   [](const Node& node) { return node.is(op::kAttention); });
}

void AddAll(Registry& registry) {
  registry.AddBackend({kBackend, Create});
  registry.AddPass(
      {.name = "ipu_sim_seed",
       .section = Section::kBackend,
       .run = AddSeed,
       .backend = kBackend,
       .required = true,
       .summary = "Gives stochastic rounding the seed and the step"});
  registry.AddPass(
      {.name = "ipu_sim_attention",
       .section = Section::kRecognize,
       .after = {"recognize_attention?"},
       .run = WriteOutAttention,
       .backend = kBackend,
       .summary = "Writes attention out, in the model's own type"});
  AddRoundingOps(registry);
}

}  // namespace
}  // namespace benday::ipu_sim

BENDAY_PLUGIN(registry) { benday::ipu_sim::AddAll(registry); }
