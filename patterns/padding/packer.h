// Rewrites the nodes that treat rows apart, so that they get only live ones.

#ifndef BENDAY_PATTERNS_PADDING_PACKER_H_
#define BENDAY_PATTERNS_PADDING_PACKER_H_

#include <cstdint>
#include <vector>

#include "patterns/padding/needs.h"
#include "patterns/padding/probe.h"

namespace benday::padding {

// A choice among the rows of values whose first axes have that many positions.
struct RowSet {
  int64_t rows = 0;
  Terms terms;
  std::vector<const Node*> products;  // Those that are to be computed on it.
  int64_t slots = 0;
  Values order;  // The outputs of order_rows.
};

// Which of its `rows` any output of `node` is needed in. Empty for all.
Terms NeededRows(const Node& node, int64_t rows, const Needs& needs,
                 Probe& probe);

// Packs the sets' products, and whatever cheaper work follows them.
void PackRows(Builder& builder, const std::vector<RowSet>& sets,
              const Needs& needs, Probe& probe);

}  // namespace benday::padding

#endif  // BENDAY_PATTERNS_PADDING_PACKER_H_
