// What the passes that carry out a Strategy agree on.
//
// Until the loop over its parts is made, late in the pipeline, a step is one
// flat graph, so that no pass has to rewrite across that loop. Each sum over
// the micro-batches is then a pair of variables: an accumulator, which a
// result adds to, and a total, which stands for its value after the last.

#ifndef BENDAY_PATTERNS_STEP_H_
#define BENDAY_PATTERNS_STEP_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "core/ir/alias_analysis.h"
#include "core/ir/builder.h"
#include "core/plugin/optimizer.h"
#include "patterns/strategy/strategy.h"

namespace benday {

// An f64 scalar result for the optimizer: what to divide the gradients by.
inline constexpr char kDivisorResult[] = "benday/divisor";

// What the seed of a part exceeds that of the one before by. Odd, and large
// enough that no part has the seed of a nearby run.
inline constexpr int64_t kPartSeedSpacing = 0x5851F42D4C957F2D;

// The accumulator that `parameter` is, or is the total of. Else null.
Value AccumulatorOf(Value parameter);

// For a result that is summed over the parts: its weight, or else its name.
// Empty for any other.
std::string_view SummedSubject(const Result& result, const Training& training);

// Whether it is one of the session's own scalars, which every device has.
bool IsEverywhere(Value parameter);

// Whether the node runs once all micro-batches are done.
inline bool IsAfterLoop(const Strategy& strategy, const Node& node) {
  return strategy.micro_batches > 1 && node.origin().role == Role::kUpdate;
}

// The weight that a variable is, or is the state or the sum for. Else empty.
std::string_view WeightOf(Value variable);

// Where a value is kept, after the thresholds. Those count all the pieces of
// a variable that is sharded already.
Storage StorageOfVariable(const Strategy& strategy, Value variable);
Storage StorageOfActivation(const Strategy& strategy, Value value);

// As an f64 scalar.
Value LossScale(Builder& b, const Training& training);

// The session's variable, which the graph gets if it does not have it yet.
Value Variable(Graph& graph, const std::string& name, const TensorType& type,
               VariableInfo info);

// A new buffer, in the type's memory space.
Value EmitZeros(Builder& b, const TensorType& type);

// Makes `b` emit right after `value` is computed, with its producer's origin.
void EmitAfter(Builder& b, Value value);

// Replaces a node that fetches a variable with one for each cluster of readers,
// so that its output is not held in between. `order` may predate other splits.
void SplitAmongReaders(Builder& b, const Strategy& strategy,
                       const AliasAnalysis& order, Node& fetch);

}  // namespace benday

#endif  // BENDAY_PATTERNS_STEP_H_
