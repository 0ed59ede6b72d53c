#include "backends/conformance/conformance.h"

namespace benday {

INSTANTIATE_TEST_SUITE_P(Far, BackendConformance, testing::Values("far"));

}  // namespace benday
