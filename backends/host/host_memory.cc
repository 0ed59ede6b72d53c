#include "backends/host/host_memory.h"

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "core/base/scratch_file.h"

namespace benday::host {
namespace {

Buffer Sharing(const Tensor& tensor) {
  const auto owner = std::make_shared<Tensor>(tensor);
  return {{owner, owner->mutable_data()}, tensor.bytes()};
}

}  // namespace

absl::StatusOr<Buffer> HostMemory::Allocate(int64_t bytes) {
  ABSL_ASSIGN_OR_RETURN(const Tensor zeros,
                        Tensor::Zeros({DType::kU8, {bytes}}));
  return Sharing(zeros);
}

absl::StatusOr<Buffer> HostMemory::Upload(const Tensor& tensor) {
  return Sharing(tensor);
}

absl::StatusOr<Tensor> HostMemory::Download(const Buffer& buffer,
                                            const TensorType& type) {
  return Tensor::Borrow(type, buffer.start.get(), buffer.start);
}

absl::Status HostMemory::Write(const void* from, const Buffer& to) {
  return CopyStreaming(from, to.start.get(), to.bytes);
}

absl::Status HostMemory::Copy(const Buffer& from, const Buffer& to) {
  return Write(from.start.get(), to);
}

absl::Status HostMemory::MoveToStreaming(absl::Span<Buffer* const> buffers) {
  std::vector<Tensor> tensors;
  std::vector<Tensor*> moving;
  tensors.reserve(buffers.size());
  for (const Buffer* buffer : buffers) {
    moving.push_back(&tensors.emplace_back(
        Tensor::Borrow({DType::kU8, {buffer->bytes}}, buffer->start.get())));
  }
  ABSL_RETURN_IF_ERROR(MoveToScratchFile(moving));
  for (size_t i = 0; i < buffers.size(); ++i) *buffers[i] = Sharing(tensors[i]);
  return absl::OkStatus();
}

void HostMemory::Release(const Buffer& buffer) {
  ReleaseStreaming(buffer.start.get(), buffer.bytes);
}

}  // namespace benday::host
