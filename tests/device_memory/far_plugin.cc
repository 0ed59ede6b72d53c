// The device "far". Its addresses have a bit set with which the processor
// refuses them, so the host crashes if it follows one. It stores frozen weights
// backwards, and computes with the reference kernels.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "backends/host/host_backend.h"
#include "core/plugin/plugin.h"
#include "ops/op_builder.h"

namespace benday {
namespace {

constexpr char kFar[] = "far";
constexpr char kBackwards[] = "backwards";

// From a host's address to the device's, and back.
void* Flipped(void* address) {
  constexpr uintptr_t kBit = uintptr_t{1} << 62;
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(address) ^ kBit);
}

Buffer Flipped(const Buffer& buffer) {
  return {{buffer.start, Flipped(buffer.start.get())}, buffer.bytes};
}

class FarMemory final : public DeviceMemory {
 public:
  absl::StatusOr<Buffer> Allocate(int64_t bytes) override {
    ABSL_ASSIGN_OR_RETURN(const Buffer near, host_.Allocate(bytes));
    return Flipped(near);
  }

  absl::StatusOr<Buffer> Upload(const Tensor& tensor) override {
    ABSL_ASSIGN_OR_RETURN(Buffer buffer, Allocate(tensor.bytes()));
    ABSL_RETURN_IF_ERROR(Write(tensor.data(), buffer));
    return buffer;
  }

  absl::StatusOr<Tensor> Download(const Buffer& buffer,
                                  const TensorType& type) override {
    return Tensor::Borrow(type, Flipped(buffer.start.get())).Clone();
  }

  absl::Status Write(const void* from, const Buffer& to) override {
    return host_.Write(from, Flipped(to));
  }

  absl::Status Copy(const Buffer& from, const Buffer& to) override {
    return host_.Copy(Flipped(from), Flipped(to));
  }

  // Its streaming memory is like the rest.
  absl::Status MoveToStreaming(absl::Span<Buffer* const> /*buffers*/) override {
    return absl::OkStatus();
  }

  absl::Status Pack(const Buffer& weight, const TensorType& type,
                    std::string_view /*form*/) override {
    auto* elements = static_cast<float*>(Flipped(weight).start.get());
    std::reverse(elements, elements + type.size());
    return absl::OkStatus();
  }

  absl::Status Unpack(const Buffer& weight, const TensorType& type,
                      std::string_view form) override {
    return Pack(weight, type, form);
  }

 private:
  host::HostMemory host_;
};

class FarExecutable final : public Executable {
 public:
  FarExecutable(const Graph& graph, std::unique_ptr<Executable> code)
      : graph_(graph), code_(std::move(code)) {}

  int64_t arena_bytes() const override { return code_->arena_bytes(); }
  int64_t streaming_arena_bytes() const override {
    return code_->streaming_arena_bytes();
  }
  absl::StatusOr<std::string> Report() const override {
    return code_->Report();
  }

  absl::Status Run(const RunArgs& args) override {
    std::vector<void*> parameters(args.parameters.begin(),
                                  args.parameters.end());
    for (size_t i = 0; i < parameters.size(); ++i) {
      const Value parameter =
          graph_.parameters()[i % graph_.parameters().size()];
      if (parameter.variable() != nullptr)
        parameters[i] = Flipped(parameters[i]);
    }
    return code_->Run({parameters, args.results, Flipped(args.arena),
                       Flipped(args.streaming_arena)});
  }

 private:
  const Graph& graph_;
  std::unique_ptr<Executable> code_;
};

class FarBackend final : public host::HostBackend {
 public:
  using HostBackend::HostBackend;

  DeviceMemory& memory() override { return memory_; }

  absl::StatusOr<std::unique_ptr<Executable>> Compile(
      const Program& program) override {
    ABSL_ASSIGN_OR_RETURN(auto code, HostBackend::Compile(program));
    return std::make_unique<FarExecutable>(*program.graph, std::move(code));
  }

 private:
  FarMemory memory_;
};

absl::StatusOr<std::unique_ptr<Backend>> Create(const Registry& registry,
                                                const BackendOptions& options) {
  ABSL_RETURN_IF_ERROR(host::CheckOptions(kFar, options));
  return std::make_unique<FarBackend>(
      registry, std::vector<std::string>{kFar, host::kReferenceBackend},
      KernelContext(), host::AsksForReports(options));
}

absl::StatusOr<bool> StoreBackwards(Program& program,
                                    const PassContext& context) {
  Graph& graph = *program.graph;
  Builder builder(context.registry, graph);
  const OpBuilder b(builder);
  for (const Value weight : graph.parameters()) {
    if (!weight.is(VariableKind::kFrozen) || weight.dtype() != DType::kF32 ||
        weight.variable()->form == "")
      continue;
    graph.SetVariable(weight,
                      {.kind = VariableKind::kFrozen, .form = kBackwards});
    const std::vector<Use> uses(weight.uses().begin(), weight.uses().end());
    builder.InsertBefore(graph.first_node());
    const int64_t size = weight.size();
    const Value plain =
        b.Reshape(b.SliceAxis(b.Reshape(weight, {size}), 0, size - 1, size, -1),
                  weight.shape());
    ABSL_RETURN_IF_ERROR(builder.status());
    for (const Use& use : uses) graph.SetInput(use.user, use.index, plain);
  }
  return true;
}

void AddAll(Registry& registry) {
  registry.AddBackend({kFar, Create});
  registry.AddPass({.name = "far_store_backwards",
                    .section = Section::kLower,
                    .after = {kOtherPasses},
                    .run = StoreBackwards,
                    .backend = kFar,
                    .required = true});
}

}  // namespace
}  // namespace benday

BENDAY_PLUGIN(registry) { benday::AddAll(registry); }
