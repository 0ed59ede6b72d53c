// The kernels of a program whose replicas several processes run in lockstep.
//
// Each exchange opens with an agreement. So a rank that has failed or been
// stopped just leaves, and the others learn of it there.

#ifndef BENDAY_BACKENDS_HOST_LOCKSTEP_H_
#define BENDAY_BACKENDS_HOST_LOCKSTEP_H_

#include "core/ir/graph.h"
#include "core/plugin/backend.h"
#include "core/plugin/communicator.h"

namespace benday::host {

// Takes the operands of this rank's replicas. It gathers those of the others,
// and runs `whole`, which is the collective's kernel for all of them.
Kernel SpanningRanks(const Node& collective, Kernel whole, Communicator& ranks);

// Fails if any rank has. It keeps one rank from updating its weights alone.
Kernel AgreementOf(Communicator& ranks);

}  // namespace benday::host

#endif  // BENDAY_BACKENDS_HOST_LOCKSTEP_H_
