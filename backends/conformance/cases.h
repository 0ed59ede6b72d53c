// The graphs of the backends' conformance suite, as text IR.

#ifndef BENDAY_BACKENDS_CONFORMANCE_CASES_H_
#define BENDAY_BACKENDS_CONFORMANCE_CASES_H_

#include <string>
#include <vector>

namespace benday {

struct KnownValue {
  std::string nodes;     // On constants. The last gives `y`.
  std::string expected;  // A constant, which follows from the op's definition.
};

std::vector<KnownValue> KnownValues();

// To run on random parameters: ops on several types, on empty and odd shapes.
std::vector<std::string> ComparedGraphs();

}  // namespace benday

#endif  // BENDAY_BACKENDS_CONFORMANCE_CASES_H_
