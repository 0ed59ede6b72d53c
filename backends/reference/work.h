// Estimates how long the reference kernels take over a node.

#ifndef BENDAY_BACKENDS_REFERENCE_WORK_H_
#define BENDAY_BACKENDS_REFERENCE_WORK_H_

#include "core/ir/graph.h"

namespace benday::reference {

// Whether `node` takes so many steps, for the size of its operands, that
// compiling should not wait for it.
bool IsLaborious(const Node& node);

}  // namespace benday::reference

#endif  // BENDAY_BACKENDS_REFERENCE_WORK_H_
