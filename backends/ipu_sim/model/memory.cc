#include "backends/ipu_sim/model/memory.h"

#include <algorithm>
#include <cstdint>
#include <functional>
#include <iterator>
#include <set>
#include <string_view>
#include <utility>
#include <vector>

#include "backends/ipu_sim/model/tile.h"

namespace benday::ipu_sim {
namespace {

using host::Report;
using host::Residence;
using Buffer = Residence::Buffer;

// On each tile: the stacks of its threads, the kernel of each kind of op, and
// for each round its arguments and its exchange code. They are assumed, and
// kept small by the total of PopLibs' smallest benchmark.
constexpr int64_t kStackBytes = 512;
constexpr int64_t kKernelBytes = 64;
constexpr int64_t kRoundBytes = 24;

// A message takes a 4-byte instruction to send, and another to receive.
constexpr int64_t kMessageBytes = 8;

constexpr size_t kListedTensors = 100;

// The host sends a whole input before the first step.
int FirstStep(const Buffer& buffer) {
  return buffer.kind == Buffer::Kind::kInput ? 0 : buffer.first;
}

// The calls of one region share its code.
int64_t CodeBytesPerTile(const Residence& residence,
                         const std::vector<StepCost>& costs, int ipu) {
  std::set<const Node*> nodes;
  std::set<std::string_view> kernels;
  int64_t rounds = 0;
  int64_t messages = 0;
  for (size_t i = 0; i < costs.size(); ++i) {
    const Residence::Step& step = residence.steps[i];
    if (step.device != ipu || !nodes.insert(step.node).second) continue;
    // Arithmetic on scalars takes a few instructions on one tile.
    if (costs[i].cycles < kSyncCycles && step.region_ends.empty()) continue;
    kernels.insert(step.node->op());
    rounds += costs[i].rounds;
    messages += costs[i].messages;
  }
  return (kKernelBytes * std::ssize(kernels)) + (kRoundBytes * rounds) +
         (kMessageBytes * messages);
}

class Mapper {
 public:
  Mapper(const Residence& residence, const std::vector<StepCost>& costs,
         int ipu, int tiles)
      : residence_(residence),
        costs_(costs),
        ipu_(ipu),
        tiles_(tiles),
        code_(kStackBytes + CodeBytesPerTile(residence, costs, ipu)),
        now_(tiles, code_),
        total_(code_ * tiles) {}

  Memory Run() && {
    std::vector<std::vector<const Mapped*>> starts(costs_.size());
    std::vector<std::vector<const Mapped*>> ends(costs_.size());
    MapBuffers();
    for (const Mapped& mapped : mapped_) {
      if (mapped.buffer->always_live() || costs_.empty()) {
        Add(mapped.spread, mapped.first_tile, 1);
      } else {
        starts[FirstStep(*mapped.buffer)].push_back(&mapped);
        ends[mapped.buffer->last].push_back(&mapped);
      }
    }
    Report::Device& report = memory_.report;
    report.always_live_bytes = report.peak_bytes = total_;
    report.tile_bytes = now_;
    for (int step = 0; step < std::ssize(costs_); ++step) {
      const Spread scratch = ScratchAt(step);
      for (const Mapped* m : starts[step]) Add(m->spread, m->first_tile, 1);
      Add(scratch, 0, 1);
      const int64_t extra =
          scratch.tiles > 0 ? costs_[step].fullest_extra_bytes : 0;
      now_[0] += extra;
      Record(step, !starts[step].empty() || scratch.tiles > 0);
      now_[0] -= extra;
      Add(scratch, 0, -1);
      for (const Mapped* m : ends[step]) Add(m->spread, m->first_tile, -1);
    }
    DescribePeak();
    return std::move(memory_);
  }

 private:
  struct Mapped {
    const Buffer* buffer;
    Spread spread;
    int64_t first_tile;
  };

  // Each starts where the one before ended, so that small ones spread evenly.
  void MapBuffers() {
    int64_t next = 0;
    for (const Buffer& buffer : residence_.buffers) {
      if (buffer.memory != ipu_ && buffer.memory != Residence::kEverywhere) {
        continue;
      }
      const Spread spread = SpreadOver(tiles_, ChipBytes(buffer.type));
      mapped_.push_back({&buffer, spread, next});
      next = (next + spread.tiles) % tiles_;
    }
  }

  Spread ScratchAt(int step) const {
    const bool here =
        step < std::ssize(costs_) && residence_.steps[step].device == ipu_;
    return here ? costs_[step].scratch : Spread();
  }

  void Add(const Spread& spread, int64_t first_tile, int sign) {
    const int64_t bytes = sign * spread.bytes_each;
    const int64_t end = first_tile + spread.tiles;
    for (int64_t i = first_tile; i < std::min(end, tiles_); ++i) {
      now_[i] += bytes;
    }
    for (int64_t i = 0; i < end - tiles_; ++i) now_[i] += bytes;
    total_ += sign * spread.bytes();
  }

  void Record(int step, bool grew) {
    Report::Device& report = memory_.report;
    report.live_bytes.push_back(total_);
    if (!grew) return;
    if (total_ > report.peak_bytes) {
      report.peak_bytes = total_;
      report.peak_step = step;
    }
    for (int64_t i = 0; i < tiles_; ++i) {
      report.tile_bytes[i] = std::max(report.tile_bytes[i], now_[i]);
    }
  }

  void DescribePeak() {
    const int step = memory_.report.peak_step;
    Usage& usage = memory_.usage;
    usage.code = code_ * tiles_;
    usage.scratch = ScratchAt(step).bytes();
    std::vector<Report::Tensor>& live = memory_.report.live_at_peak;
    live.push_back({"code and stacks", "", usage.code, true});
    if (usage.scratch > 0) {
      live.push_back(
          {absl::StrCat("scratch of ", residence_.steps[step].node->op()), "",
           usage.scratch});
    }
    for (const auto& [buffer, spread, first_tile] : mapped_) {
      const bool always = buffer->always_live();
      if (!always && (step < FirstStep(*buffer) || step > buffer->last))
        continue;
      live.push_back(
          {buffer->name, buffer->type.ToString(), spread.bytes(), always});
      if (!always) {
        usage.activations += spread.bytes();
      } else if (buffer->kind != host::Residence::Buffer::Kind::kSlot) {
        usage.weights += spread.bytes();
      } else {
        usage.optimizer_state += spread.bytes();
      }
    }
    std::ranges::stable_sort(live, std::greater(), &Report::Tensor::bytes);
    live.resize(std::min(live.size(), kListedTensors));
  }

  const Residence& residence_;
  const std::vector<StepCost>& costs_;
  int ipu_;
  int64_t tiles_;
  int64_t code_;
  std::vector<Mapped> mapped_;
  std::vector<int64_t> now_;  // For each tile.
  int64_t total_;
  Memory memory_;
};

}  // namespace

Memory MapMemory(const Residence& residence, const std::vector<StepCost>& costs,
                 int ipu, int tiles, int io_tiles) {
  Memory memory = Mapper(residence, costs, ipu, tiles - io_tiles).Run();
  memory.report.tile_bytes.resize(tiles);
  return memory;
}

}  // namespace benday::ipu_sim
