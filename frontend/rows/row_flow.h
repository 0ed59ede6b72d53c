// Follows the rows of a batch through a program.

#ifndef BENDAY_FRONTEND_ROWS_ROW_FLOW_H_
#define BENDAY_FRONTEND_ROWS_ROW_FLOW_H_

#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "core/ir/graph.h"
#include "core/plugin/registry.h"

namespace benday {

// How a value depends on the rows.
struct RowFlow {
  enum class Kind : uint8_t {
    kShared,  // Not at all.
    kRows,    // Each element on one row.
    kTotal,   // Only through sums over all rows.
    kMixed,   // In any other way.
  };

  Kind kind = Kind::kShared;

  // For kRows: position i along `axis` belongs to row i / `step`, modulo the
  // number of rows. It may have been `scaled` by a total.
  int64_t axis = 0;
  int64_t step = 1;
  bool scaled = false;

  // For integers: whether they count positions that may be those of the rows.
  // Indices that do pick from their own row, and others from any.
  bool positional = false;

  bool learned = false;  // Whether it depends on a variable.

  const Node* mixer = nullptr;  // For kMixed: where that began.

  bool operator==(const RowFlow&) const = default;
};

// By the id of each value. The parameters named in `inputs` have `rows` rows,
// at least two, on their first axis.
std::vector<RowFlow> FollowRows(const Registry& registry, Graph& graph,
                                const std::set<std::string>& inputs,
                                int64_t rows);

}  // namespace benday

#endif  // BENDAY_FRONTEND_ROWS_ROW_FLOW_H_
