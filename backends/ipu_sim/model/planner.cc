// A plan gives each tile one block of the product. The tile receives its parts
// of both operands, puts one in the order in which the matrix unit loads it,
// and streams the rows of the other through the unit. Tiles that share the
// inner axis then add up their partial sums. A serial split repeats all that
// for each slice of the inner axis or of the held one: PopLibs slices only
// input and output channels.

#include "backends/ipu_sim/model/planner.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <utility>
#include <vector>

#include "core/base/rounding.h"

namespace benday::ipu_sim {
namespace {

// The matrix unit takes a row of this many bytes in this many cycles.
constexpr int64_t kRowBytes = 32;
constexpr int64_t kRowCycles = 4;

constexpr int64_t kMaxSerialSplits = 1024;

// A number for each axis. The matrix unit holds a block of [inner, held], and
// the rows along `streamed` pass through it.
struct Axes {
  int64_t groups = 1;
  int64_t streamed = 1;
  int64_t inner = 1;
  int64_t held = 1;

  int64_t volume() const { return groups * streamed * inner * held; }
};

// The sizes of block that cut an axis evenly into whole grains.
std::vector<int64_t> BlockSizes(int64_t size, int64_t grain, int64_t tiles) {
  const int64_t grains = CeilDiv(size, grain);
  std::vector<int64_t> blocks;
  for (int64_t parts = 1; parts <= std::min(grains, tiles); ++parts) {
    const int64_t block = std::min(size, CeilDiv(grains, parts) * grain);
    if (blocks.empty() || block < blocks.back()) blocks.push_back(block);
  }
  return blocks;
}

double Sums(const Axes& axes) {
  return static_cast<double>(axes.groups) * axes.streamed * axes.held;
}

double Root(double x, int degree) {
  if (degree == 1) return x;
  return degree == 2 ? std::sqrt(x) : std::cbrt(x);
}

class Planner {
 public:
  Planner(const Product& product, int64_t tiles, int64_t budget)
      : product_(product),
        tiles_(tiles),
        budget_(budget),
        inner_grain_(kRowBytes / product.width),
        held_grain_(
            std::max<int64_t>(1, product.macs * kRowCycles / inner_grain_)) {}

  Plan Run() {
    Search({});
    for (int64_t count = 2; count <= kMaxSerialSplits;
         count += CeilDiv(count, 4)) {
      if (IsWithinBudget(best_) && count * kLaunchCycles >= best_.cycles) break;
      Search({.inner = count});
      Search({.held = count});
    }
    return best_;
  }

 private:
  bool IsWithinBudget(const Plan& plan) const {
    return plan.scratch.bytes_each <= budget_;
  }

  void Search(const Axes& serial) {
    for (const bool holds_left : {false, true}) {
      holds_left_ = holds_left;
      const int64_t streamed = holds_left ? product_.columns : product_.rows;
      const int64_t held = holds_left ? product_.rows : product_.columns;
      if (serial.inner > product_.inner || serial.held > held) continue;
      SearchSlice(
          {product_.groups, streamed, CeilDiv(product_.inner, serial.inner),
           CeilDiv(held, serial.held)},
          serial);
    }
  }

  // A small product can be fastest on only some of the tiles, so the streamed
  // axis is tried with all that the others leave, and then with fewer.
  void SearchSlice(const Axes& slice, const Axes& serial) {
    const auto inners = BlockSizes(slice.inner, inner_grain_, tiles_);
    const auto helds = BlockSizes(slice.held, held_grain_, tiles_);
    for (const int64_t groups : BlockSizes(slice.groups, 1, tiles_)) {
      for (const int64_t inner : inners) {
        for (const int64_t held : helds) {
          Axes parts = {CeilDiv(slice.groups, groups), 1,
                        CeilDiv(slice.inner, inner), CeilDiv(slice.held, held)};
          if (parts.volume() > tiles_) break;
          for (int64_t most = tiles_ / parts.volume(); most > 0;
               most = parts.streamed - 1) {
            const Axes block = {groups, CeilDiv(slice.streamed, most), inner,
                                held};
            if (IsTooLarge(block, serial)) break;
            parts.streamed = CeilDiv(slice.streamed, block.streamed);
            Consider(Cost(slice, block, parts, serial));
          }
        }
      }
    }
  }

  // Whether the best plan so far beats all with this block, or a larger one.
  bool IsTooLarge(const Axes& block, const Axes& serial) const {
    if (IsWithinBudget(best_)) {
      return (kLaunchCycles + ComputeCycles(block)) * serial.volume() >=
             best_.cycles;
    }
    return Sums(block) * product_.partial_width > best_.scratch.bytes_each;
  }

  void Consider(const Plan& plan) {
    const auto rank = [&](const Plan& p) {
      return std::pair(std::max(p.scratch.bytes_each, budget_), p.cycles);
    };
    if (rank(plan) < rank(best_)) best_ = plan;
  }

  // The distinct elements in a block of the left operand. The taps of a window
  // stay together as long as that leaves a grain of channels.
  double LeftElements(double rows, double inner) const {
    const Product::Window& window = product_.window;
    if (window.taps == 1) return rows * inner;
    const double windows = window.taps_in_rows ? inner : rows;
    const double depth = window.taps_in_rows ? rows : inner;
    const double taps = std::clamp(depth / inner_grain_, 1.0, window.taps);
    const double side =
        ((Root(windows, window.axes) - 1) * Root(window.step, window.axes)) +
        Root(window.taps, window.axes);
    return std::min(rows * inner, std::pow(side, window.axes) * depth / taps);
  }

  double ComputeCycles(const Axes& block) const {
    const double vectors = CeilDiv(block.inner * product_.width, kVectorBytes);
    const double by_vectors =
        (vectors + 1) * kAccessCycles * block.streamed * block.held;
    if (product_.macs == 0) return block.groups * by_vectors;
    const double rows = CeilDiv(block.streamed, kWorkers) * kWorkers;
    const double by_matrix = (kRefillCycles + (rows * kRowCycles)) *
                             CeilDiv(block.inner, inner_grain_) *
                             CeilDiv(block.held, held_grain_);
    return block.groups * std::min(by_vectors, by_matrix);
  }

  Plan Cost(const Axes& slice, const Axes& block, const Axes& parts,
            const Axes& serial) const {
    const auto operand_bytes = [&](bool left, double outer) {
      return (left ? LeftElements(outer, block.inner) : outer * block.inner) *
             block.groups * product_.width;
    };
    const auto received = [&](bool left, double bytes, int64_t readers) {
      const bool in_place =
          left ? product_.left_in_place : product_.right_in_place;
      return in_place ? bytes - (bytes / readers) : bytes;
    };
    const double streamed = operand_bytes(!holds_left_, block.streamed);
    const double held = operand_bytes(holds_left_, block.held);
    const double streamed_in = received(!holds_left_, streamed, parts.held);
    const double held_in = received(holds_left_, held, parts.streamed);
    const double partials = Sums(block) * product_.partial_width;

    Plan plan = {.serial_splits = serial.volume()};
    const auto add_round = [&](double cycles) {
      plan.cycles += cycles * plan.serial_splits;
      plan.rounds += cycles > 0 ? 1 : 0;
    };
    // Neighbours receive the operand that they share at twice the rate.
    const double shared = std::max(parts.held > 1 ? streamed_in : 0,
                                   parts.streamed > 1 ? held_in : 0);
    add_round(ExchangeCycles(streamed_in + held_in - (shared / 2)));
    if (held_in > 0) add_round(PassCycles(2 * held));
    add_round(kLaunchCycles + ComputeCycles(block));

    if (parts.inner > 1) add_round(ExchangeCycles(partials));
    // Sums that are exchanged end up spread over all the tiles.
    const double results =
        product_.width * (parts.inner > 1 ? Sums(slice) / tiles_ : Sums(block));
    if (parts.inner > 1 || product_.partial_width != product_.width) {
      add_round(PassCycles(partials + results));
    }
    // Exchange has fixed addresses, so each slice is copied into the result or,
    // if it is one of the inner axis, added to it.
    if (serial.volume() > 1) {
      add_round(PassCycles((serial.inner > 1 ? 3 : 2) * results));
    }

    const double computing = (streamed_in > 0 ? streamed : 0) +
                             (held_in > 0 ? 2 * held : 0) + partials;
    const double reducing = (parts.inner > 1 ? 2 : 1) * partials;
    plan.scratch = {parts.volume(),
                    static_cast<int64_t>(std::max(computing, reducing))};
    // Each part of a block comes from another of the tiles that read it.
    plan.messages = parts.held + parts.streamed + parts.inner - 3;
    if (serial.volume() > 1) {
      const double operands =
          static_cast<double>(slice.groups) * slice.inner *
          (slice.held + (serial.inner > 1 ? slice.streamed : 0));
      plan.slice_bytes = static_cast<int64_t>((operands + Sums(slice)) *
                                              product_.width / tiles_);
    }
    return plan;
  }

  const Product& product_;
  int64_t tiles_;
  int64_t budget_;
  int64_t inner_grain_;
  int64_t held_grain_;

  bool holds_left_ = false;
  Plan best_ = {.scratch = {0, std::numeric_limits<int64_t>::max()}};
};

}  // namespace

Plan PlanProduct(const Product& product, int64_t tiles, int64_t budget) {
  if (std::min({product.groups, product.rows, product.inner,
                product.columns}) == 0) {
    return {};
  }
  return Planner(product, tiles, budget).Run();
}

}  // namespace benday::ipu_sim
