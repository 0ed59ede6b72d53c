// The kernels by which a distributed program reaches the other ranks.

#ifndef BENDAY_BACKENDS_HOST_RANKS_H_
#define BENDAY_BACKENDS_HOST_RANKS_H_

#include <string>

#include "core/base/status.h"
#include "core/ir/graph.h"
#include "core/plugin/backend.h"
#include "core/plugin/communicator.h"

namespace benday::host {

// For one executable, whose kernels refer to it.
class Ranks {
 public:
  explicit Ranks(Communicator& communicator) : communicator_(communicator) {}

  // Notes the exchanges that a run of `graph` makes.
  absl::Status Survey(const Graph& graph);

  absl::StatusOr<Kernel> PrepareCollective(const Node& node);

  // Makes any other kernel keep its error for the next agreement.
  void Guard(const Node& node, Kernel& kernel);

  // Only before this run's agreement.
  void FailAtAgreement(const absl::Status& error) { error_.Update(error); }

  // Fails unless all ranks are about to make the same exchanges.
  absl::Status BeginRun();

 private:
  absl::Status AddExchanges(const Graph& graph, bool is_certain,
                            std::string& list) const;

  Communicator& communicator_;
  std::string exchanges_;  // A digest, in words.

  absl::Status error_;  // The first of this run.
  bool agreed_ = false;
};

}  // namespace benday::host

#endif  // BENDAY_BACKENDS_HOST_RANKS_H_
