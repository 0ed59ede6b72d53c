#include "backends/host/executable.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/types/span.h"
#include "backends/host/profile.h"
#include "backends/host/scratch.h"
#include "core/base/status.h"
#include "core/ir/alias_analysis.h"
#include "core/ir/buffer_plan.h"
#include "core/ir/graph.h"
#include "core/ir/op.h"
#include "ops/vocabulary.h"

namespace benday::host {
namespace {

void Move(const void* from, void* to, int64_t bytes) {
  if (bytes > 0 && from != to) std::memmove(to, from, bytes);
}

// The working memory of one run of a graph.
struct Frame {
  std::byte* arena;
  std::byte* streaming_arena;
  void* scratch;
};

// The code for one graph. Calls of one callee share it, as they never overlap.
class Block {
 public:
  absl::Status Run(const Frame& frame) {
    bases_[kArenaBase] = frame.arena;
    bases_[kStreamingBase] = frame.streaming_arena;
    for (Step& step : steps_) {
      for (size_t i = 0; i < step.operands.size(); ++i) {
        pointers_[i] = Resolve(step.operands[i]);
      }
      const absl::Span<void* const> all(pointers_.data(), step.operands.size());
      const KernelArgs args = {{all.data(), step.input_count},
                               all.subspan(step.input_count),
                               frame.scratch};
      if (step.control != nullptr) {
        ABSL_RETURN_IF_ERROR(step.control(args, frame));
      } else if (absl::Status status = step.kernel(args); !status.ok()) {
        return InContext(step.node->origin().source, status);
      }
    }
    for (const Copy& copy : epilogue_) {
      Move(Resolve(copy.from), Resolve(copy.to), copy.bytes);
    }
    return absl::OkStatus();
  }

  // The plan writes to a parameter only if a result is tied to it.
  void Bind(size_t parameter, const void* memory) {
    bases_[kFirstParameterBase + parameter] = const_cast<void*>(memory);
  }

  void CopyResult(size_t result, void* to) const {
    Move(Resolve(results_[result].from), to, results_[result].bytes);
  }

 private:
  friend class BlockCompiler;

  static constexpr size_t kArenaBase = 0;
  static constexpr size_t kStreamingBase = 1;
  static constexpr size_t kFirstParameterBase = 2;  // Constants follow them.

  struct Address {
    size_t base = 0;
    int64_t offset = 0;
  };

  struct Copy {
    Address from;
    Address to;
    int64_t bytes = 0;
  };

  // Has either a kernel or control flow.
  struct Step {
    const Node* node;
    size_t input_count;
    std::vector<Address> operands;  // The inputs, and then the outputs.
    std::function<absl::Status(const KernelArgs&)> kernel;
    std::function<absl::Status(const KernelArgs&, const Frame&)> control;
  };

  void* Resolve(Address address) const {
    return static_cast<std::byte*>(bases_[address.base]) + address.offset;
  }

  std::vector<void*> bases_;
  std::vector<void*> pointers_;  // For the step that is running.
  std::vector<Step> steps_;
  std::vector<Copy> epilogue_;
  std::vector<Copy> results_;
};

absl::Status RunCall(Block& callee, absl::Span<const void* const> inputs,
                     absl::Span<void* const> outputs, const Frame& frame) {
  for (size_t i = 0; i < inputs.size(); ++i) callee.Bind(i, inputs[i]);
  ABSL_RETURN_IF_ERROR(callee.Run(frame));
  for (size_t i = 0; i < outputs.size(); ++i) callee.CopyResult(i, outputs[i]);
  return absl::OkStatus();
}

// The carried values live in the loop's outputs, where the body updates them.
absl::Status RunLoop(Block& body, int64_t count, const Ints& carried_bytes,
                     const KernelArgs& args, const Frame& frame) {
  for (size_t i = 0; i < args.inputs.size(); ++i) {
    const bool carried = i < carried_bytes.size();
    if (carried) Move(args.inputs[i], args.outputs[i], carried_bytes[i]);
    body.Bind(i + 1, carried ? args.outputs[i] : args.inputs[i]);
  }
  for (int64_t index = 0; index < count; ++index) {
    body.Bind(0, &index);
    ABSL_RETURN_IF_ERROR(body.Run(frame));
  }
  return absl::OkStatus();
}

bool IsControlFlow(const Node& node) {
  return node.is(op::kCall) || node.is(op::kLoop) || node.is(op::kBranch);
}

bool HasNoEffect(const Node& node) {
  return std::ranges::all_of(node.outputs(),
                             [](Value output) { return output.size() == 0; }) &&
         !CanFail(node);
}

// What the blocks of one executable share while they are compiled.
struct Compilation {
  const KernelFactory& prepare;
  Profile* profile;  // Or null.
  std::map<std::pair<const Graph*, const BufferPlan*>, std::shared_ptr<Block>>
      blocks;
  int64_t scratch_bytes = 0;
};

class BlockCompiler {
 public:
  static absl::StatusOr<std::shared_ptr<Block>> Compile(
      const Graph& graph, const BufferPlan& plan, Compilation& compilation) {
    std::shared_ptr<Block>& block = compilation.blocks[{&graph, &plan}];
    if (block == nullptr) {
      block = std::make_shared<Block>();
      ABSL_RETURN_IF_ERROR(
          BlockCompiler(plan, compilation, *block).AddGraph(graph));
    }
    return block;
  }

 private:
  BlockCompiler(const BufferPlan& plan, Compilation& compilation, Block& block)
      : plan_(plan), compilation_(compilation), block_(block) {}

  absl::Status AddGraph(const Graph& graph) {
    block_.bases_.resize(Block::kFirstParameterBase +
                         graph.parameters().size());
    for (const Node* node : graph.nodes()) {
      for (Value input : node->inputs()) NoteIfConstant(input);
      ABSL_RETURN_IF_ERROR(AddNode(*node));
    }
    for (const Result& result : graph.results()) NoteIfConstant(result.value);
    for (const BufferPlan::Copy& copy : plan_.epilogue) {
      block_.epilogue_.push_back(
          {AddressOf(copy.from), AddressOf(copy.to), copy.bytes});
    }
    for (size_t i = 0; i < graph.results().size(); ++i) {
      block_.results_.push_back(
          {.from = AddressOf(plan_.results[i]),
           .bytes = graph.results()[i].value.type().bytes()});
    }
    return absl::OkStatus();
  }

  void NoteIfConstant(Value value) {
    if (value.constant() != nullptr &&
        constant_bases_.emplace(value.id(), block_.bases_.size()).second) {
      block_.bases_.push_back(const_cast<void*>(value.constant()->data()));
    }
  }

  Block::Address AddressOf(const Location& location) {
    switch (location.base) {
      case Location::Base::kParameter:
        return {Block::kFirstParameterBase + location.index, location.offset};
      case Location::Base::kConstant:
        return {constant_bases_[location.index], location.offset};
      case Location::Base::kStreamingArena:
        return {Block::kStreamingBase, location.offset};
      case Location::Base::kArena:
      case Location::Base::kNone:
        break;
    }
    return {Block::kArenaBase, location.offset};
  }

  absl::Status AddNode(const Node& node) {
    if (HasNoEffect(node)) return absl::OkStatus();
    Block::Step step = {&node, node.inputs().size()};
    if (IsControlFlow(node)) {
      ABSL_RETURN_IF_ERROR(SetControl(node, step));
    } else if (NeedsKernel(node)) {
      ABSL_RETURN_IF_ERROR(
          InContext(node.origin().source, SetKernel(node, step)));
    } else {
      return absl::OkStatus();
    }
    for (const Values* values : {&node.inputs(), &node.outputs()}) {
      for (Value value : *values) {
        step.operands.push_back(AddressOf(plan_.Of(value)));
      }
    }
    block_.pointers_.resize(
        std::max(block_.pointers_.size(), step.operands.size()));
    block_.steps_.push_back(std::move(step));
    return absl::OkStatus();
  }

  absl::Status SetKernel(const Node& node, Block::Step& step) {
    ABSL_ASSIGN_OR_RETURN(Kernel kernel, compilation_.prepare(node));
    if (compilation_.profile != nullptr) {
      compilation_.profile->Instrument(node, kernel);
    }
    compilation_.scratch_bytes =
        std::max(compilation_.scratch_bytes, kernel.scratch_bytes);
    step.kernel = std::move(kernel.run);
    return absl::OkStatus();
  }

  absl::Status SetControl(const Node& node, Block::Step& step) {
    const auto found = plan_.nested.find(node.id());
    if (found == plan_.nested.end() ||
        found->second.plans.size() != node.regions().size()) {
      return Internal("the regions of a ", node.op(), " have no buffer plan");
    }
    const BufferPlan::Nested& nested = found->second;
    std::vector<std::shared_ptr<Block>> regions;
    for (size_t i = 0; i < nested.plans.size(); ++i) {
      ABSL_ASSIGN_OR_RETURN(
          regions.emplace_back(),
          Compile(*node.regions()[i], *nested.plans[i], compilation_));
    }
    const auto inner = [&nested](const Frame& outer) {
      return Frame{outer.arena + nested.offset,
                   outer.streaming_arena + nested.streaming_offset,
                   outer.scratch};
    };

    if (node.is(op::kCall)) {
      step.control = [=](const KernelArgs& args, const Frame& frame) {
        return RunCall(*regions[0], args.inputs, args.outputs, inner(frame));
      };
    } else if (node.is(op::kBranch)) {
      step.control = [=](const KernelArgs& args, const Frame& frame) {
        return RunCall(*regions[*args.in<bool>() ? 0 : 1],
                       args.inputs.subspan(1), args.outputs, inner(frame));
      };
    } else {
      const int64_t count = node.attrs().GetInt("count");
      Ints bytes;
      for (Value output : node.outputs()) {
        bytes.push_back(output.type().bytes());
      }
      step.control = [=](const KernelArgs& args, const Frame& frame) {
        return RunLoop(*regions[0], count, bytes, args, inner(frame));
      };
    }
    return absl::OkStatus();
  }

  const BufferPlan& plan_;
  Compilation& compilation_;
  Block& block_;
  std::map<int, size_t> constant_bases_;  // By value id.
};

class HostExecutable final : public Executable {
 public:
  HostExecutable(const Graph& graph, const BufferPlan& plan,
                 std::shared_ptr<Block> block, int64_t scratch_bytes,
                 std::unique_ptr<Profile> profile)
      : graph_(graph), profile_(std::move(profile)), block_(std::move(block)) {
    device_ = layout_.Add<std::byte>(plan.arena_bytes);
    streaming_ = layout_.Add<std::byte>(plan.streaming_arena_bytes);
    scratch_ = layout_.Add<std::byte>(scratch_bytes);
  }

  ~HostExecutable() override {
    if (profile_ != nullptr) std::fputs(profile_->Table().c_str(), stderr);
  }

  int64_t arena_bytes() const override { return layout_.bytes(); }

  absl::Status Run(absl::Span<void* const> parameters,
                   absl::Span<void* const> results, void* arena) override {
    if (parameters.size() != graph_.parameters().size() ||
        results.size() != graph_.results().size()) {
      return Invalid("the program has ", graph_.parameters().size(),
                     " parameters and ", graph_.results().size(),
                     " results, but was given ", parameters.size(), " and ",
                     results.size());
    }
    if (profile_ != nullptr) profile_->StartRun();
    for (size_t i = 0; i < parameters.size(); ++i) {
      block_->Bind(i, parameters[i]);
    }
    ABSL_RETURN_IF_ERROR(block_->Run(
        {device_.In(arena), streaming_.In(arena), scratch_.In(arena)}));
    for (size_t i = 0; i < results.size(); ++i) {
      if (!graph_.results()[i].tied_to) block_->CopyResult(i, results[i]);
    }
    return absl::OkStatus();
  }

 private:
  const Graph& graph_;
  std::unique_ptr<Profile> profile_;
  std::shared_ptr<Block> block_;
  ScratchLayout layout_;
  ScratchArray<std::byte> device_;
  ScratchArray<std::byte> streaming_;
  ScratchArray<std::byte> scratch_;
};

}  // namespace

bool NeedsKernel(const Node& node) {
  return !IsControlFlow(node) && (node.def().can_fail || !IsView(node));
}

absl::StatusOr<std::unique_ptr<Executable>> MakeExecutable(
    const Program& program, const KernelFactory& prepare) {
  if (!program.plan.has_value()) {
    return Invalid("the program has no buffer plan; run the whole pipeline");
  }
  std::unique_ptr<Profile> profile;
  if (Profile::IsRequested()) profile = std::make_unique<Profile>();
  Compilation compilation = {prepare, profile.get()};
  ABSL_ASSIGN_OR_RETURN(
      std::shared_ptr<Block> block,
      BlockCompiler::Compile(*program.graph, *program.plan, compilation));
  return std::make_unique<HostExecutable>(
      *program.graph, *program.plan, std::move(block),
      compilation.scratch_bytes, std::move(profile));
}

}  // namespace benday::host
