// The memory of a session's variables, for any number of replicas.

#ifndef BENDAY_CORE_SESSION_INTERNAL_VARIABLE_STORE_H_
#define BENDAY_CORE_SESSION_INTERNAL_VARIABLE_STORE_H_

#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <utility>

#include "core/base/status.h"
#include "core/base/tensor.h"
#include "core/ir/program.h"
#include "core/plugin/communicator.h"
#include "core/plugin/strategy.h"

namespace benday {

// How one program wants a variable. Replicas share one that they only read.
struct VariableLayout {
  // The elements that one replica sees, and the memory for all of them.
  int64_t PieceSize(const Tensor& variable) const;
  int64_t Bytes(const Tensor& variable) const;

  int copies = 1;  // Whole ones, end to end.
  int shards = 1;  // Padded pieces, end to end. Excludes copies.
  bool written = false;
  bool streamed = false;
};

// By the name of each variable among the program's parameters.
std::map<std::string, VariableLayout> LayoutsOf(const Program& program);

// In every layout the memory starts with the whole variable, so programs with
// different layouts can take turns on it, and the host never has to gather. The
// exception is state that processes shard: for that, "the variable" is this
// rank's piece, and only WholeType(), ReadWhole() and Write() see the whole.
class VariableStore {
 public:
  explicit VariableStore(Communicator* ranks) : ranks_(ranks) {}

  const TensorMap& tensors() const { return tensors_; }
  bool IsWeight(const std::string& name) const {
    return weights_.contains(name);
  }

  // Those that Stream() has moved, which every later program must load.
  const std::set<std::string>& streamed() const { return streamed_; }

  // Whether any is in a scratch file, for that reason or a program's own.
  bool HasFile() const;

  // Changes whenever an earlier Arrange() may no longer hold.
  int64_t generation() const { return generation_; }

  absl::Status AddWeight(std::string name, Tensor value);

  // Keeps any that it has already: tasks that share an optimizer share these.
  void AddState(TensorMap state) { tensors_.merge(state); }

  // Cuts the state that is about to be added, as the pass `shard` will.
  absl::Status KeepOwnPieces(TensorMap& state, const Storage& storage);

  const TensorType& WholeType(std::string_view name) const;
  absl::StatusOr<Tensor> ReadWhole(std::string_view name) const;

  absl::StatusOr<Tensor> Read(std::string_view name) const;
  absl::Status Write(std::string_view name, const Tensor& value);

  absl::Status Stream(const std::set<std::string>& names);
  void ReleaseStreamed() const;

  // Readies the variables for a program with these layouts.
  absl::Status Arrange(const std::map<std::string, VariableLayout>& layouts);

  // After Arrange().
  void* Address(const std::string& name, const VariableLayout& layout,
                int replica);

 private:
  // For a variable that has needed more than its own bytes, or a file.
  struct Room {
    Tensor bytes;
    int copies = 1;  // How many are up to date.
    bool in_file = false;
  };

  // Gives each variable new memory of that size.
  absl::Status Move(const std::map<std::string, int64_t>& sizes, bool to_file);

  // Where in the whole this rank's piece is, without its padding.
  std::pair<int64_t, int64_t> OffsetAndBytes(const TensorType& whole) const;

  Communicator* ranks_;                                    // Or null.
  std::map<std::string, TensorType, std::less<>> wholes_;  // Of the pieces.
  TensorMap tensors_;
  std::map<std::string, Room, std::less<>> rooms_;
  std::set<std::string> weights_;
  std::set<std::string> streamed_;
  int64_t generation_ = 0;
};

}  // namespace benday

#endif  // BENDAY_CORE_SESSION_INTERNAL_VARIABLE_STORE_H_
