#include "backends/conformance/conformance.h"

namespace benday {
namespace {

INSTANTIATE_TEST_SUITE_P(BuiltIn, BackendConformance,
                         testing::Values("reference", "cpu"),
                         [](const auto& test) { return test.param; });

}  // namespace
}  // namespace benday
