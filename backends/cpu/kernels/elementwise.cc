// Runs a LaneProgram: the kernel of cpu.fused and of every elementwise op.

#include <algorithm>
#include <array>
#include <cstdint>
#include <set>
#include <string_view>
#include <vector>

#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/kernels/lane_program.h"
#include "backends/cpu/simd/lanewise.h"
#include "backends/cpu/simd/matrix.h"
#include "backends/cpu/threads.h"
#include "backends/host/scratch.h"
#include "backends/host/strided.h"
#include "core/base/dtype.h"
#include "core/base/rounding.h"
#include "core/base/status.h"
#include "ops/vocabulary.h"

namespace benday::cpu {
namespace {

using Source = LaneProgram::Source;
using Destination = LaneProgram::Destination;

// Long enough to amortise a call, and short enough for the processor to fetch
// the next block of each tensor while it computes this one.
constexpr int64_t kBlock = 256;

// From this many elements, operands are unlikely to be in the L2 cache.
constexpr int64_t kUncachedSize = 1 << 17;

// A source that repeats one short row, such as a bias. Each thread writes the
// row out once, with a block's length to spare, and every block points into it.
struct RepeatedRow {
  Source source;
  int64_t period;
  host::ScratchArray<float> copies;
};

// 0 if it is not worth writing out.
int64_t PeriodOf(const Source& source) {
  constexpr int64_t kLongest = 4096;
  const host::Strided& map = source.map;
  if (source.dtype != DType::kF32 || map.rank() != 2 || map.strides()[0] != 0 ||
      map.shape()[1] > kLongest) {
    return 0;
  }
  const int64_t period = map.shape()[1];
  return map.shape()[0] * period >= 4 * (period + kBlock) ? period : 0;
}

class LaneKernel {
 public:
  LaneKernel(const Node& node, int threads)
      : lanes_(GetLaneRoutines()),
        program_(CompileLanes(lanes_, node)),
        size_(node.output().size()),
        fetches_(size_ >= kUncachedSize && program_.instructions.size() > 1),
        split_(CeilDiv(size_, kBlock), program_.cycles_per_element * kBlock,
               threads),
        registers_(layout_.Add<float>(program_.register_count * kBlock,
                                      split_.parts())),
        slots_(layout_.Add<float*>(std::ssize(program_.registers),
                                   split_.parts())) {
    for (const Source& source : program_.sources) {
      if (const int64_t period = PeriodOf(source); period > 0) {
        rows_.push_back({source, period,
                         layout_.Add<float>(period + kBlock, split_.parts())});
      } else {
        others_.push_back(source);
        if (IsReadInPlace(source)) read_in_place_.push_back(source.slot);
      }
    }
  }

  int64_t scratch_bytes() const { return layout_.bytes(); }

  void Run(const KernelArgs& args) const {
    if (split_.parts() == 1) {
      SetUp(args, 0);
      return RunRange(args, 0, 0, size_);
    }
    split_.Share([&](int part, Claims& claims) {
      SetUp(args, part);
      while (claims.Next()) {
        RunRange(args, part, claims.begin() * kBlock,
                 std::min(claims.end() * kBlock, size_));
      }
    });
  }

 private:
  static const void* MemoryOf(const Source& source, const KernelArgs& args) {
    return source.input < 0 ? source.constant.data()
                            : args.inputs[source.input];
  }

  static bool IsReadInPlace(const Source& source) {
    return source.dtype == DType::kF32 && source.map.is_dense();
  }

  // An output is computed straight into its memory, unless that is also the
  // memory of an input that a later instruction reads.
  bool IsWrittenInPlace(const Destination& destination, const void* memory,
                        const KernelArgs& args) const {
    return destination.dtype == DType::kF32 &&
           std::ranges::none_of(program_.sources, [&](const Source& source) {
             return source.last_read > destination.written &&
                    MemoryOf(source, args) == memory;
           });
  }

  void SetUp(const KernelArgs& args, int part) const {
    float** slots = slots_.In(args.scratch, part);
    float* registers = registers_.In(args.scratch, part);
    for (size_t slot = 0; slot < program_.registers.size(); ++slot) {
      slots[slot] = registers + program_.registers[slot] * kBlock;
    }
    SetUniforms(args, slots);
    for (const auto& [source, period, copies] : rows_) {
      source.map.Read(sizeof(float), MemoryOf(source, args), 0, period + kBlock,
                      copies.In(args.scratch, part));
    }
  }

  void RunRange(const KernelArgs& args, int part, int64_t begin,
                int64_t end) const {
    float** slots = slots_.In(args.scratch, part);
    // A bit for each of the first outputs. Any others go through registers.
    uint64_t in_place = 0;
    const size_t destinations = program_.destinations.size();
    for (size_t i = 0; i < std::min<size_t>(destinations, 64); ++i) {
      if (IsWrittenInPlace(program_.destinations[i], args.outputs[i], args)) {
        in_place |= uint64_t{1} << i;
      }
    }
    const auto is_in_place = [=](size_t i) {
      return i < 64 && (in_place >> i & 1) != 0;
    };

    for (int64_t first = begin; first < end; first += kBlock) {
      const int64_t count = std::min(kBlock, end - first);
      for (const auto& [source, period, copies] : rows_) {
        slots[source.slot] = copies.In(args.scratch, part) + first % period;
      }
      for (const Source& source : others_) {
        Load(source, MemoryOf(source, args), first, count, slots[source.slot]);
      }
      for (size_t i = 0; i < destinations; ++i) {
        if (!is_in_place(i)) continue;
        slots[program_.destinations[i].slot] =
            static_cast<float*>(args.outputs[i]) + first;
      }
      fetches_ ? ExecuteAndFetch(slots, count)
               : Execute(program_.instructions, slots, count);
      for (size_t i = 0; i < destinations; ++i) {
        if (is_in_place(i)) continue;
        const Destination& destination = program_.destinations[i];
        lanes_.narrow(slots[destination.slot], destination.dtype,
                      host::Advance(args.outputs[i],
                                    first * ByteWidth(destination.dtype)),
                      count);
      }
    }
  }

  void SetUniforms(const KernelArgs& args, float** slots) const {
    const int64_t count = std::min(kBlock, size_);
    for (const Source& source : program_.uniform_sources) {
      float value = 0;
      lanes_.widen(source.dtype, MemoryOf(source, args), &value, 1);
      lanes_.fill(value, slots[source.slot], count);
    }
    Execute(program_.uniform_instructions, slots, count);
  }

  void Load(const Source& source, const void* memory, int64_t first,
            int64_t count, float*& slot) const {
    if (IsReadInPlace(source)) {
      // No instruction writes to the slot of a source.
      slot = const_cast<float*>(static_cast<const float*>(memory)) + first;
      return;
    }
    const int64_t width = ByteWidth(source.dtype);
    if (source.map.is_dense()) {
      lanes_.widen(source.dtype, host::Advance(memory, first * width), slot,
                   count);
    } else if (source.dtype == DType::kF32) {
      source.map.Read(width, memory, first, first + count, slot);
    } else {
      std::array<uint64_t, kBlock> raw;
      source.map.Read(width, memory, first, first + count, raw.data());
      lanes_.widen(source.dtype, raw.data(), slot, count);
    }
  }

  static void Execute(const std::vector<LaneProgram::Instruction>& instructions,
                      float* const* slots, int64_t count) {
    for (const auto& [function, operands, slot] : instructions) {
      function(slots[operands[0]], slots[operands[1]], slots[operands[2]],
               slots[slot], count);
    }
  }

  // A chain reads its sources in bursts. So each instruction fetches its share
  // of their next blocks.
  void ExecuteAndFetch(float* const* slots, int64_t count) const {
    const int64_t share = CeilDiv(kBlock, std::ssize(program_.instructions));
    int64_t fetched = 0;
    int64_t due = 0;
    for (const auto& [function, operands, slot] : program_.instructions) {
      for (due = std::min(due + share, kBlock); fetched < due;
           fetched += kLineFloats) {
        for (const int source : read_in_place_) {
          __builtin_prefetch(slots[source] + kBlock + fetched);
        }
      }
      function(slots[operands[0]], slots[operands[1]], slots[operands[2]],
               slots[slot], count);
    }
  }

  LaneRoutines lanes_;
  LaneProgram program_;
  int64_t size_;
  bool fetches_;
  Split split_;
  host::ScratchLayout layout_;
  host::ScratchArray<float> registers_;
  host::ScratchArray<float*> slots_;
  std::vector<RepeatedRow> rows_;
  std::vector<Source> others_;
  std::vector<int> read_in_place_;  // The slots of some of those.
};

Kernel PrepareGateAndGrad(const Node& node, const KernelContext& context) {
  constexpr double kCyclesPerElement = 2.5;
  const Split split(node.input().size(), kCyclesPerElement, context.threads);
  return {
      [split, run = GetLaneRoutines().gate_and_grad](const KernelArgs& args) {
        split.Share([&](int, int64_t begin, int64_t end) {
          const auto in = [&](int i) { return args.in<float>(i) + begin; };
          const auto out = [&](int i) { return args.out<float>(i) + begin; };
          run({in(0), in(1), in(2)}, {out(0), out(1), out(2)}, end - begin);
        });
        return absl::OkStatus();
      }};
}

}  // namespace

void AddElementwiseKernels(Registry& registry) {
  const LaneRoutines lanes = GetLaneRoutines();
  std::set<std::string_view> ops = {kFused, op::kCast};
  for (const LaneOp& entry : lanes.ops) ops.insert(entry.op);
  for (std::string_view op : ops) {
    AddKernel(registry, op, KernelOf<LaneKernel>,
              [lanes](const Node& node) { return RunsInLanes(lanes, node); });
  }
  AddKernel(registry, kGateAndGrad, PrepareGateAndGrad);
}

}  // namespace benday::cpu
