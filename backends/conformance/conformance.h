// The tests that every backend must pass. To run them on one:
//
//   INSTANTIATE_TEST_SUITE_P(Mine, BackendConformance,
//   testing::Values("mine"));

#ifndef BENDAY_BACKENDS_CONFORMANCE_CONFORMANCE_H_
#define BENDAY_BACKENDS_CONFORMANCE_CONFORMANCE_H_

#include <string>

#include "gtest/gtest.h"

namespace benday {

// The parameter is the backend's name.
class BackendConformance : public testing::TestWithParam<std::string> {};

}  // namespace benday

#endif  // BENDAY_BACKENDS_CONFORMANCE_CONFORMANCE_H_
