// What a backend plugin implements.

#ifndef BENDAY_CORE_PLUGIN_BACKEND_H_
#define BENDAY_CORE_PLUGIN_BACKEND_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/types/span.h"
#include "core/base/status.h"
#include "core/base/tensor.h"
#include "core/ir/graph.h"
#include "core/ir/program.h"
#include "core/plugin/device_memory.h"

namespace benday {

class Communicator;
class Registry;

// The memory of one run. Each list has the entries of one replica after those
// of another, in the order of the graph's. A result that is tied to a parameter
// is written there, and its own pointer is not used.
//
// Variables and arenas are in the backend's DeviceMemory. Inputs and results
// are in the host's, and it is for the executable to move them.
struct RunArgs {
  absl::Span<void* const> parameters;
  absl::Span<void* const> results;

  // Aligned to kAlignment. They hold nothing between runs.
  void* arena = nullptr;
  void* streaming_arena = nullptr;
};

// A compiled program. One thread at a time may run it.
class Executable {
 public:
  virtual ~Executable() = default;

  // The working memory that Run() needs for all replicas, kernels' scratch
  // included, and what it needs in streaming memory.
  virtual int64_t arena_bytes() const = 0;
  virtual int64_t streaming_arena_bytes() const = 0;

  // Roughly the memory that it keeps between runs, its program's apart.
  virtual int64_t held_bytes() const { return 0; }

  // Allocates nothing. After an error in the data, no parameter has changed.
  virtual absl::Status Run(const RunArgs& args) = 0;

  // Where its time and memory go, as JSON.
  virtual absl::StatusOr<std::string> Report() const {
    return Unsupported("this device gives no report");
  }
};

// One device, as one session sees it.
class Backend {
 public:
  virtual ~Backend() = default;

  // Holds all that outlasts a run. The executables of any backend of the same
  // name and variant must be able to use it.
  virtual DeviceMemory& memory() = 0;

  // Whether it runs `node` as it is. If not, the node is decomposed.
  virtual bool Supports(const Node& node) const = 0;

  // Whether its products are faster on operands of this type than on f32.
  virtual bool MultipliesFaster(DType /*dtype*/) const { return false; }

  // `program` has been through the pipeline, and outlives the executable.
  virtual absl::StatusOr<std::unique_ptr<Executable>> Compile(
      const Program& program) = 0;
};

// The executables of a backend with this setting need not fit the device, and
// their Report() is kUnavailable until they have run as often as it needs.
inline constexpr char kReportSetting[] = "report";

struct BackendOptions {
  std::string variant;  // What follows the colon in a device "name:variant".
  int threads = 0;      // 0 for the physical cores that the process may use.
  Attributes settings;  // The backend's own. It refuses any that it lacks.

  // For distributed programs, or null. It outlives the backend.
  Communicator* communicator = nullptr;
};

struct BackendDef {
  std::string name;

  // The registry outlives the backend.
  std::function<absl::StatusOr<std::unique_ptr<Backend>>(const Registry&,
                                                         const BackendOptions&)>
      create;
};

struct CommunicatorDef {
  std::string name;

  // Joins the job that the process was started in.
  std::function<absl::StatusOr<std::unique_ptr<Communicator>>()> create;
};

// The memory of one run of a kernel, in the order of the node's values.
struct KernelArgs {
  absl::Span<const void* const> inputs;
  absl::Span<void* const> outputs;
  void* scratch = nullptr;  // Aligned to kAlignment.
  int replica = 0;

  template <typename T>
  const T* in(int index = 0) const {
    return static_cast<const T*>(inputs[index]);
  }
  template <typename T>
  T* out(int index = 0) const {
    return static_cast<T*>(outputs[index]);
  }
};

// The code for one node, with all that its shapes decide worked out.
struct Kernel {
  // Fails on data only if the op is `can_fail`, and allocates nothing
  // otherwise.
  std::function<absl::Status(const KernelArgs&)> run;
  int64_t scratch_bytes = 0;
  int64_t held_bytes = 0;  // Roughly what `run` keeps, if that is much.
};

struct KernelContext {
  int threads = 1;
  Communicator* communicator = nullptr;  // As in BackendOptions.
};

// How one backend runs one op. Any plugin may add one.
struct KernelDef {
  std::string backend;
  std::string op;
  std::function<absl::StatusOr<Kernel>(const Node&, const KernelContext&)>
      prepare;

  // The nodes that it handles; all of them if null.
  std::function<bool(const Node&)> supports;
};

// Computes a primitive's outputs at compile time, to fold constants and shapes.
// Returns kUnimplemented for a node that it has no kernel for.
using Evaluator = std::function<absl::StatusOr<std::vector<Tensor>>(
    const Registry&, const Node&, absl::Span<const Tensor> inputs)>;

}  // namespace benday

#endif  // BENDAY_CORE_PLUGIN_BACKEND_H_
