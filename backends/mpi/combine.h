// The arithmetic of a reduction.

#ifndef BENDAY_BACKENDS_MPI_COMBINE_H_
#define BENDAY_BACKENDS_MPI_COMBINE_H_

#include <cstdint>

#include "absl/types/span.h"
#include "core/base/dtype.h"
#include "core/plugin/communicator.h"

namespace benday::mpi {

// Combines `count` elements of each term, in their order. `result` may be one
// of the terms. Halves are rounded once.
void Combine(Exchange::Combine how, DType dtype,
             absl::Span<const void* const> terms, int64_t count, void* result);

}  // namespace benday::mpi

#endif  // BENDAY_BACKENDS_MPI_COMBINE_H_
