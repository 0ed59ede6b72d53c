#include "core/testing/test_program.h"

#include <cstdint>
#include <cstring>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/ir/builder.h"
#include "core/plugin/pipeline.h"

namespace benday {
namespace {

std::vector<void*> Pointers(std::vector<Tensor>& tensors) {
  std::vector<void*> pointers;
  pointers.reserve(tensors.size());
  for (Tensor& tensor : tensors) pointers.push_back(tensor.mutable_data());
  return pointers;
}

absl::StatusOr<Buffer> UploadIfVariable(DeviceMemory& memory, Value parameter,
                                        const Tensor& tensor) {
  if (parameter.variable() == nullptr) return Buffer();
  const std::string form = parameter.variable()->form.value_or("");
  ABSL_ASSIGN_OR_RETURN(const Tensor stored,
                        form.empty() ? tensor : tensor.Clone());
  ABSL_ASSIGN_OR_RETURN(Buffer buffer, memory.Upload(stored));
  if (!form.empty()) {
    ABSL_RETURN_IF_ERROR(memory.Pack(buffer, stored.type(), form));
  }
  if (parameter.type().space == MemorySpace::kStreaming) {
    ABSL_RETURN_IF_ERROR(memory.MoveToStreaming({&buffer}));
  }
  return buffer;
}

std::vector<std::string> ParametersOf(const Graph& graph, DType dtype) {
  std::vector<std::string> names;
  for (Value parameter : graph.parameters()) {
    if (parameter.dtype() == dtype) names.push_back(parameter.name());
  }
  return names;
}

void SetElement(Tensor& tensor, int64_t index, double value) {
  char* bytes = static_cast<char*>(tensor.mutable_data());
  CastElements(DType::kF64, &value, tensor.dtype(),
               bytes + (index * ByteWidth(tensor.dtype())), 1);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Backend>> CreateBackend(
    std::string_view device, const BackendOptions& options) {
  ABSL_ASSIGN_OR_RETURN(const BackendDef* def,
                        TestRegistry().GetBackend(device));
  return def->create(TestRegistry(), options);
}

absl::Status TestProgram::Compile(std::unique_ptr<Graph> graph,
                                  const RunOptions& options) {
  ABSL_ASSIGN_OR_RETURN(
      backend_, CreateBackend(options.device, {.threads = options.threads}));
  PipelineOptions pipeline;
  ABSL_ASSIGN_OR_RETURN(const auto passes,
                        TestRegistry().Passes(options.device));
  for (const PassDef* pass : passes) {
    if (options.required_passes_only && !pass->required) {
      pipeline.disabled_passes.push_back(pass->name);
    }
  }
  program_.graph = std::move(graph);
  program_.replicas = options.replicas;
  ABSL_RETURN_IF_ERROR(RunPipeline(program_, options.device,
                                   {TestRegistry(), *backend_, options.training,
                                    options.savings, options.options},
                                   pipeline));
  ABSL_ASSIGN_OR_RETURN(executable_, backend_->Compile(program_));
  return absl::OkStatus();
}

absl::StatusOr<std::vector<Tensor>> TestProgram::Run(
    const TensorMap& inputs) const {
  std::vector<Tensor> parameters;
  for (Value parameter : graph().parameters()) {
    const auto given = inputs.find(parameter.name());
    if (given == inputs.end() || given->second.dtype() != parameter.dtype() ||
        given->second.shape() != parameter.shape()) {
      return Invalid("the test gives no ", parameter.type().ToString(),
                     " for '", parameter.name(), "'");
    }
    ABSL_ASSIGN_OR_RETURN(parameters.emplace_back(), given->second.Clone());
  }
  return RunInPlace(parameters);
}

absl::StatusOr<std::vector<Tensor>> TestProgram::RunInPlace(
    std::vector<Tensor>& parameters) const {
  const size_t count = graph().parameters().size();
  if (parameters.size() != count * program_.replicas) {
    return Invalid("the test does not give each replica its parameters");
  }
  std::vector<Tensor> results;
  for (int replica = 0; replica < program_.replicas; ++replica) {
    for (const Result& result : graph().results()) {
      if (result.tied_to) {
        results.push_back(
            parameters[(replica * count) + result.tied_to.index()]);
      } else {
        ABSL_ASSIGN_OR_RETURN(results.emplace_back(),
                              Tensor::Zeros(result.value.type()));
      }
    }
  }
  DeviceMemory& memory = backend_->memory();
  ABSL_ASSIGN_OR_RETURN(const Buffer arena,
                        memory.Allocate(executable_->arena_bytes()));
  // NaNs, to catch a kernel that reads what it has not written.
  ABSL_RETURN_IF_ERROR(
      memory.Write(std::string(arena.bytes, '\xFF').data(), arena));
  ABSL_ASSIGN_OR_RETURN(Buffer streaming_arena,
                        memory.Allocate(executable_->streaming_arena_bytes()));
  if (streaming_arena.bytes > 0) {
    ABSL_RETURN_IF_ERROR(memory.MoveToStreaming({&streaming_arena}));
  }

  std::vector<void*> addresses = Pointers(parameters);
  std::vector<Buffer> buffers(parameters.size());
  for (size_t i = 0; i < parameters.size(); ++i) {
    ABSL_ASSIGN_OR_RETURN(
        buffers[i], UploadIfVariable(memory, graph().parameters()[i % count],
                                     parameters[i]));
    if (buffers[i].start != nullptr) addresses[i] = buffers[i].start.get();
  }
  const absl::Status ran =
      executable_->Run({addresses, Pointers(results), arena.start.get(),
                        streaming_arena.start.get()});
  for (size_t i = 0; i < parameters.size(); ++i) {
    const Value parameter = graph().parameters()[i % count];
    if (buffers[i].start == nullptr || parameter.is(VariableKind::kFrozen))
      continue;
    ABSL_ASSIGN_OR_RETURN(const Tensor after,
                          memory.Download(buffers[i], parameters[i].type()));
    std::memmove(parameters[i].mutable_data(), after.data(), after.bytes());
  }
  ABSL_RETURN_IF_ERROR(ran);
  return results;
}

absl::Status Project(Graph& graph, DType dtype) {
  Builder b(TestRegistry(), graph);
  Value loss = b.Constant(*Tensor::Zeros({dtype, {1, 1}}));
  uint32_t seed = 1000;
  for (const Result& result : graph.results()) {
    if (result.value.dtype() != dtype) continue;
    const int64_t size = result.value.size();
    Value row = b.Emit("reshape", {result.value}, {{"shape", Ints{1, size}}});
    Value weights = b.Constant(RandomTensor({dtype, {size, 1}}, ++seed));
    loss = b.Emit("add", {loss, b.Emit("matmul", {row, weights})});
  }
  ABSL_RETURN_IF_ERROR(b.status());
  graph.SetResults({{loss, "loss"}});
  return absl::OkStatus();
}

absl::StatusOr<TensorMap> Differentiate(std::unique_ptr<Graph> graph,
                                        DType dtype, const TensorMap& inputs,
                                        RunOptions options) {
  const Training training = {.loss = "loss",
                             .groups = {{ParametersOf(*graph, dtype)}}};
  const std::vector<std::string>& weights = training.groups[0].weights;
  if (weights.empty()) {
    return Invalid("the graph has no ", DTypeName(dtype), " parameter");
  }
  options.training = &training;
  TestProgram program;
  ABSL_RETURN_IF_ERROR(program.Compile(std::move(graph), options));
  ABSL_ASSIGN_OR_RETURN(const auto results, program.Run(inputs));
  TensorMap gradients;
  for (const std::string& name : weights) {
    ABSL_ASSIGN_OR_RETURN(gradients[name],
                          Tensor::Zeros(inputs.at(name).type()));
    for (size_t i = 0; i < results.size(); ++i) {
      if (program.graph().results()[i].name == GradientName(name)) {
        gradients[name] = results[i];
      }
    }
  }
  return gradients;
}

absl::StatusOr<TensorMap> CentralDifferences(std::unique_ptr<Graph> graph,
                                             DType dtype, TensorMap inputs,
                                             std::string_view device) {
  const double step = dtype == DType::kF64 ? 1e-6 : 2e-3;
  const std::vector<std::string> weights = ParametersOf(*graph, dtype);
  TestProgram forward;
  ABSL_RETURN_IF_ERROR(forward.Compile(
      std::move(graph),
      {.device = std::string(device), .required_passes_only = true}));
  TensorMap gradients;
  for (const std::string& name : weights) {
    Tensor& weight = inputs[name];
    ABSL_ASSIGN_OR_RETURN(weight, weight.Clone());
    std::vector<double> slopes(weight.size());
    for (int64_t i = 0; i < weight.size(); ++i) {
      const double middle = weight.DoubleAt(i);
      for (const double direction : {1.0, -1.0}) {
        SetElement(weight, i, middle + (direction * step));
        ABSL_ASSIGN_OR_RETURN(const auto results, forward.Run(inputs));
        slopes[i] += direction * results[0].DoubleAt(0) / (2 * step);
      }
      SetElement(weight, i, middle);
    }
    gradients[name] = Tensor::Of<double>(weight.shape(), slopes);
  }
  return gradients;
}

}  // namespace benday
