// Streaming memory on a host: tensors that live in an unnamed file.

#ifndef BENDAY_CORE_BASE_SCRATCH_FILE_H_
#define BENDAY_CORE_BASE_SCRATCH_FILE_H_

#include <cstdint>

#include "absl/types/span.h"
#include "core/base/status.h"
#include "core/base/tensor.h"

namespace benday {

// Gives the tensors new elements in one file, under TMPDIR or else /var/tmp,
// that goes away with the last of them. The file is mapped, so they work as
// before. After an error none has moved.
absl::Status MoveToScratchFile(absl::Span<Tensor* const> tensors);

// Copies between any two places. For one in a scratch file this goes around the
// mapping, so that its pages never count as the process's memory.
absl::Status CopyStreaming(const void* from, void* to, int64_t bytes);

// Two hints, which do nothing outside a scratch file: these bytes will be read
// soon, and these need not stay mapped in.
void PrefetchStreaming(const void* memory, int64_t bytes);
void ReleaseStreaming(const void* memory, int64_t bytes);

}  // namespace benday

#endif  // BENDAY_CORE_BASE_SCRATCH_FILE_H_
