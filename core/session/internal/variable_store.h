// The memory of a session's variables, for any number of replicas.

#ifndef BENDAY_CORE_SESSION_INTERNAL_VARIABLE_STORE_H_
#define BENDAY_CORE_SESSION_INTERNAL_VARIABLE_STORE_H_

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <utility>

#include "core/base/status.h"
#include "core/base/tensor.h"
#include "core/ir/program.h"
#include "core/ir/variable.h"
#include "core/plugin/communicator.h"
#include "core/plugin/device_memory.h"

namespace benday {

// How one program wants a variable. Replicas share one that they only read.
struct VariableLayout {
  // The elements that one replica sees, and the memory for all of them.
  int64_t PieceSize(const TensorType& variable) const;
  int64_t Bytes(const TensorType& variable) const;

  int copies = 1;  // Whole ones, end to end.
  int pieces = 1;  // Padded ones, end to end. Excludes copies.
  bool written = false;
  bool streamed = false;
  int lockstep_replicas = 0;  // Of each process, with Program::processes.
};

// By the name of each variable among the program's parameters.
using VariableLayouts = std::map<std::string, VariableLayout>;
VariableLayouts LayoutsOf(const Program& program);

// In every layout the memory starts with the whole variable, so programs with
// different layouts can take turns on it, and the host never has to gather. The
// exception is a slot of which each process keeps only a piece.
class VariableStore {
 public:
  // Both must outlive it. `ranks` may be null.
  VariableStore(DeviceMemory& memory, Communicator* ranks)
      : memory_(memory), ranks_(ranks) {}
  VariableStore(const VariableStore&) = delete;
  VariableStore& operator=(const VariableStore&) = delete;

  const Variables& specs() const { return specs_; }

  // Of what this process has: the whole, or its piece.
  const TensorType& HeldType(const std::string& name) const {
    return entries_.at(name).type;
  }

  // Equal for variables that share their memory.
  const void* IdentityOf(const std::string& name) const {
    return entries_.at(name).buffer.start.get();
  }

  // Those that Stream() has moved, which every later program must load.
  const std::set<std::string>& streamed() const { return streamed_; }

  // Whether any is in streaming memory, for that reason or a program's own.
  bool has_streaming() const { return has_streaming_; }

  // Changes whenever an earlier Arrange() may no longer hold.
  int64_t generation() const { return generation_; }

  // With more than one of `info.pieces`, keeps only that of this rank.
  absl::Status Add(const std::string& name, Tensor value, VariableInfo info);

  // Of the whole, in row-major order. A packed weight stays unpacked until a
  // program next needs it, so that it does not exist twice.
  absl::StatusOr<Tensor> Read(std::string_view name);
  absl::Status Write(std::string_view name, const Tensor& value);

  // See Session.
  absl::StatusOr<Tensor> ReadCopies(std::string_view name);
  absl::Status WriteCopies(std::string_view name, const Tensor& copies);

  // After a run of processes in lockstep: gives each the pieces and copies that
  // the others have written, so that reading needs no exchange.
  absl::Status GatherWritten(const VariableLayouts& layouts);

  // Of what this process has.
  absl::StatusOr<Buffer> Snapshot(const std::string& name);
  absl::Status Revert(const std::string& name, const Buffer& snapshot);

  // What is streamed is not packed.
  absl::Status Stream(const std::set<std::string>& names);
  void ReleaseStreamed() const;

  // Takes the forms that a program has chosen for the weights that it reads.
  void SettleForms(const Graph& graph);

  // Readies the variables for a program with these layouts.
  absl::Status Arrange(const VariableLayouts& layouts);

  // After Arrange().
  void* Address(const std::string& name, const VariableLayout& layout,
                int replica) const;

 private:
  struct Entry {
    Buffer First() const { return buffer.Part(0, type.bytes()); }
    Buffer Kept() const {
      return buffer.Part(0, type.bytes() * (differs ? copies : 1));
    }

    TensorType type;
    Buffer buffer;   // May have room for several copies, or for padding.
    int copies = 1;  // How many are up to date.
    bool is_streaming = false;
    bool is_packed = false;
    bool differs = false;  // Whether each of the copies has its own values.
  };

  // Gives each variable new memory of that size.
  absl::Status Move(const std::map<std::string, int64_t>& sizes,
                    bool to_streaming);
  absl::Status SetPacked(const std::string& name, bool packed);
  void NoteWritten(Entry& entry);

  // Where in the whole this rank's piece is, without its padding.
  std::pair<int64_t, int64_t> OffsetAndBytes(const VariableSpec& whole) const;

  DeviceMemory& memory_;
  Communicator* ranks_;
  Variables specs_;
  std::map<std::string, Entry> entries_;
  std::set<std::string> streamed_;
  bool has_streaming_ = false;
  int64_t generation_ = 0;
};

}  // namespace benday

#endif  // BENDAY_CORE_SESSION_INTERNAL_VARIABLE_STORE_H_
