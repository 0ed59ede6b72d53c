// What the shapes and attributes of a primitive say about its loops.

#ifndef BENDAY_BACKENDS_HOST_GEOMETRY_H_
#define BENDAY_BACKENDS_HOST_GEOMETRY_H_

#include <cstdint>
#include <vector>

#include "backends/host/strided.h"
#include "core/ir/graph.h"

namespace benday::host {

// From an index into the output to the input's offset.
Strided BroadcastSource(const Node& broadcast);
Strided TransposeSource(const Node& transpose);
Strided SliceSource(const Node& slice);

// From an index into an input to the output's offset.
Strided UnsliceTarget(const Node& unslice);  // Or of an update_slice.
std::vector<Strided> ConcatTargets(const Node& concat);

// Of gather and scatter: x is [outer, rows, inner], and what is read from it or
// written to it is [outer, indices, inner].
struct IndexedGeometry {
  explicit IndexedGeometry(const Node& node);

  // The row of x that an index names, or -1 if it is out of range.
  int64_t RowOf(int64_t index) const {
    if (index < -rows || index >= rows) return -1;
    return index < 0 ? index + rows : index;
  }

  int64_t outer = 1;
  int64_t rows = 0;
  int64_t indices = 0;
  int64_t inner = 1;
};

// Element i of a reduction's output combines the input's elements at the
// offsets kept.OffsetOf(i) + reduced.OffsetOf(j).
struct ReduceGeometry {
  Strided kept;
  Strided reduced;
};
ReduceGeometry ReduceGeometryOf(const Node& reduce);

// Products of [m,k] by [k,n], after the transposes. The maps take the number of
// an output matrix to those of its operands.
struct MatMulGeometry {
  explicit MatMulGeometry(const Node& matmul);

  int64_t batches() const { return a_matrix.size(); }

  bool transpose_a;
  bool transpose_b;
  int64_t m;
  int64_t k;
  int64_t n;
  Strided a_matrix;
  Strided b_matrix;
};

}  // namespace benday::host

#endif  // BENDAY_BACKENDS_HOST_GEOMETRY_H_
