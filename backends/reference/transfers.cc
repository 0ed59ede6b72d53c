// Kernels that copy between memories.

#include <cstdint>
#include <cstring>

#include "backends/host/strided.h"
#include "backends/reference/kernels.h"
#include "core/base/scratch_file.h"
#include "ops/vocabulary.h"

namespace benday::reference {
namespace {

Kernel PrepareTransfer(const Node& node) {
  const int64_t bytes = node.output().type().bytes();
  const int64_t next_bytes = node.input(1).type().bytes();
  return {[=](const KernelArgs& args) {
    if (args.inputs.size() > 1) PrefetchStreaming(args.inputs[1], next_bytes);
    return CopyStreaming(args.inputs[0], args.outputs[0], bytes);
  }};
}

Kernel PrepareZeros(const Node& node) {
  return {[bytes = node.output().type().bytes()](const KernelArgs& args) {
    std::memset(args.outputs[0], 0, bytes);
    return absl::OkStatus();
  }};
}

Kernel PrepareRingAccess(const Node& node) {
  const int64_t depth = node.input().dim(0);
  const int64_t bytes = node.input().type().bytes() / depth;
  return {[=, restores = node.is(op::kRestore)](const KernelArgs& args) {
    const int64_t at = (*args.in<int64_t>(1) % depth + depth) % depth * bytes;
    if (restores) {
      return CopyStreaming(host::Advance(args.inputs[0], at), args.outputs[0],
                           bytes);
    }
    if (args.outputs[0] != args.inputs[0]) {
      std::memcpy(args.outputs[0], args.inputs[0], depth * bytes);
    }
    return CopyStreaming(args.inputs[2], host::Advance(args.outputs[0], at),
                         bytes);
  }};
}

}  // namespace

void AddTransferKernels(Registry& registry) {
  for (op::Key key : {op::kLoad, op::kStore, op::kCopy}) {
    AddKernel(registry, key, PrepareTransfer);
  }
  AddKernel(registry, op::kZeros, PrepareZeros);
  AddKernel(registry, op::kStash, PrepareRingAccess);
  AddKernel(registry, op::kRestore, PrepareRingAccess);
}

}  // namespace benday::reference
