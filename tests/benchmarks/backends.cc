// Times inference and a training step of the same graphs on every backend.
//
//   backends [--benchmark_filter=REGEX] [PLUGIN.so...]

#include <iostream>
#include <memory>
#include <string>
#include <vector>

#include "benchmark/benchmark.h"
#include "core/plugin/loader.h"
#include "core/plugin/registry.h"
#include "frontend/runner.h"
#include "frontend/trainer.h"
#include "tests/benchmarks/graphs.h"

namespace benday::benchmarks {
namespace {

struct Case {
  const Registry& registry;
  const Workload& workload;
  std::string backend;
};

// Planning compiles, and the first run touches the memory: neither is timed.
template <typename Run>
absl::Status Measure(benchmark::State& state,
                     const absl::StatusOr<MemoryPlan>& plan, const Run& run) {
  ABSL_RETURN_IF_ERROR(plan.status());
  absl::Status status = run();
  while (status.ok() && state.KeepRunning()) status = run();
  state.counters["peak_bytes"] = static_cast<double>(plan->peak_bytes());
  return status;
}

absl::Status Infer(benchmark::State& state, const Case& c) {
  ABSL_ASSIGN_OR_RETURN(
      Runner runner,
      Runner::Create(c.registry, c.workload.model, {.device = c.backend}));
  const TensorMap inputs = {{"x", c.workload.x}};
  return Measure(state, runner.Plan(inputs),
                 [&] { return runner.Run(inputs).status(); });
}

absl::Status Train(benchmark::State& state, const Case& c) {
  // So small a rate keeps every step's numbers like those of the first.
  ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<Trainer> trainer,
                        Trainer::Create(c.registry, c.workload.model,
                                        {.loss = "mse",
                                         .optimizer = {"adamw", {{"lr", 1e-7}}},
                                         .session = {.device = c.backend}}));
  const TensorMap batch = {{"x", c.workload.x}, {"labels", c.workload.labels}};
  return Measure(state, trainer->Plan(batch),
                 [&] { return trainer->Step(batch).status(); });
}

// The first failure of any run goes to `outcome`.
void Register(const Case& c, const char* job,
              absl::Status (*run)(benchmark::State&, const Case&),
              absl::Status& outcome) {
  benchmark::RegisterBenchmark(
      absl::StrCat(c.workload.name, "/", job, "/", c.backend),
      [c, run, &outcome](benchmark::State& state) {
        const absl::Status status = run(state, c);
        if (!status.ok()) state.SkipWithError(std::string(status.message()));
        outcome.Update(status);
      })
      ->Unit(benchmark::kMillisecond)
      ->UseRealTime();
}

absl::Status RunAll(const std::vector<std::string>& plugins) {
  Registry registry;
  ABSL_RETURN_IF_ERROR(LoadLinkedPlugins(registry));
  for (const std::string& path : plugins) {
    ABSL_RETURN_IF_ERROR(LoadPlugin(path, registry));
  }
  ABSL_ASSIGN_OR_RETURN(const std::vector<Workload> workloads,
                        BuildWorkloads());
  absl::Status outcome;
  for (const Workload& workload : workloads) {
    for (const Registry::Entry& entry : registry.Entries()) {
      if (entry.kind != "backend") continue;
      Register({registry, workload, entry.name}, "inference", Infer, outcome);
      Register({registry, workload, entry.name}, "training", Train, outcome);
    }
  }
  if (benchmark::RunSpecifiedBenchmarks() == 0) {
    return Invalid("no benchmark was run");
  }
  return outcome;
}

}  // namespace
}  // namespace benday::benchmarks

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  const absl::Status status =
      benday::benchmarks::RunAll({argv + 1, argv + argc});
  benchmark::Shutdown();
  if (!status.ok()) std::cerr << status.message() << "\n";
  return status.ok() ? 0 : 1;
}
