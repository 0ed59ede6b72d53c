// What a pattern plugin implements.

#ifndef BENDAY_CORE_PLUGIN_PASS_H_
#define BENDAY_CORE_PLUGIN_PASS_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/extensions.h"
#include "core/base/status.h"
#include "core/ir/program.h"
#include "core/plugin/backend.h"
#include "core/plugin/budget.h"
#include "core/plugin/optimizer.h"

namespace benday {

class Registry;

// The sections of the pipeline, in order. Import comes before them.
enum class Section : uint8_t {
  kSimplify,
  kRecognize,  // Finds the composites that exporters take apart.
  kForward,    // Transforms that autodiff should see.
  kDifferentiate,
  kAddOptimizer,
  kDistribute,
  kLower,  // Afterwards the backend supports every node.
  kSaveMemory,
  kSchedule,
  kOutline,
  kBackend,  // Fusion and layout.
  kPlan,
};

inline constexpr std::string_view kSectionNames[] = {
    "Simplify",     "Recognize",  "Forward", "Differentiate",
    "AddOptimizer", "Distribute", "Lower",   "SaveMemory",
    "Schedule",     "Outline",    "Backend", "Plan"};

struct PassContext {
  const Registry& registry;
  const Backend& backend;
  const Training* training = nullptr;  // Null for inference.
  MemorySavings savings;
  Extensions options;  // The task's.

  // For sizes that the values of the inputs decide, such as how many tokens are
  // no padding. `counter` takes some of the program's inputs, by name, and
  // gives i64 scalars, which it should round up to a few values. Returns the
  // largest of each over the parts of the inputs at hand, or nothing if they
  // cannot be counted, as placeholders cannot. The program then runs only on
  // inputs with the same outcome, so each run first evaluates `counter` on the
  // host.
  //
  // A compilation may call this once, and must give the same counter for all
  // inputs of one signature. It is null outside a session.
  std::function<Ints(Region counter)> fix_extents;
};

// Among a pass's constraints: all others of its section, where their own
// constraints allow that.
inline constexpr char kOtherPasses[] = "*";

// A pass maps a verified program to a verified program.
struct PassDef {
  std::string name;
  Section section;
  // The passes that it must follow, and those that it must precede. A name that
  // ends in "?" need not be registered. Passes that no constraint orders must
  // work in any order.
  std::vector<std::string> after;
  std::vector<std::string> before;
  // Returns whether it changed the program.
  std::function<absl::StatusOr<bool>(Program&, const PassContext&)> run;
  std::string backend;    // The only backend that it runs for, if not empty.
  bool required = false;  // Whether switching it off is an error.
  std::string summary;    // A line for listings.
};

// How a session cuts the inputs of a run into equal parts, for the program that
// the passes will make: first among the replicas, and then into turns.
struct Division {
  int local_replicas() const { return distributed ? 1 : replicas / processes; }
  int64_t parts() const { return local_replicas() * turns; }

  int64_t turns = 1;
  int replicas = 1;
  // Whether each replica is a process, with the session's communicator between
  // them. The inputs and outputs of a run are then those of this replica alone.
  bool distributed = false;
  // If so, each keeps only its piece of every slot with this many elements.
  std::optional<int64_t> slots_in_pieces_from;
  // If not, how many processes run equal shares of the replicas.
  int processes = 1;
};

// A type of options that a plugin's passes read. A task with options that no
// plugin declares is refused.
struct OptionsDef {
  std::string name;  // The type's kName.
  // Refuses wrong values, and notes what they mean for the session.
  std::function<absl::Status(const Extensions& options, Division&)> accept;
};

}  // namespace benday

#endif  // BENDAY_CORE_PLUGIN_PASS_H_
