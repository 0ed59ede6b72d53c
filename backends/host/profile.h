// Time per node, for finding what to tune.

#ifndef BENDAY_BACKENDS_HOST_PROFILE_H_
#define BENDAY_BACKENDS_HOST_PROFILE_H_

#include <cstdint>
#include <map>
#include <string>

#include "core/ir/graph.h"
#include "core/plugin/backend.h"

namespace benday::host {

// Adds up the time of kernels that have the same op and types.
class Profile {
 public:
  // Whether the environment variable BENDAY_PROFILE is 1.
  static bool IsRequested();

  // Makes `kernel` record its time here. The profile must outlive it.
  void Instrument(const Node& node, Kernel& kernel);

  // Call before each run. The first is dropped if more follow, because it pays
  // for page faults and generated code.
  void StartRun();

  // Time per run, longest first. Empty if nothing has run.
  std::string Table() const;

 private:
  struct Row {
    int64_t calls = 0;
    double seconds = 0;
  };

  std::map<std::string, Row> rows_;
  int64_t runs_ = 0;
};

}  // namespace benday::host

#endif  // BENDAY_BACKENDS_HOST_PROFILE_H_
