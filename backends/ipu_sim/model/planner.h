// Partitions a matrix product or a convolution over the tiles of one IPU.

#ifndef BENDAY_BACKENDS_IPU_SIM_MODEL_PLANNER_H_
#define BENDAY_BACKENDS_IPU_SIM_MODEL_PLANNER_H_

#include <compare>
#include <cstdint>

#include "backends/ipu_sim/model/tile.h"

namespace benday::ipu_sim {

// `groups` products of [rows, inner] and [inner, columns].
struct Product {
  // In a convolution the left operand is an image, with one axis for the
  // windows and one for channels and taps. Overlapping windows share elements.
  struct Window {
    int axes = 0;
    double taps = 1;
    double step = 1;  // The new elements that a further window brings.
    bool taps_in_rows = false;

    auto operator<=>(const Window&) const = default;
  };

  int64_t groups = 1;
  int64_t rows = 1;
  int64_t inner = 1;
  int64_t columns = 1;
  Window window;

  int64_t width = 2;          // The bytes of an element,
  int64_t partial_width = 4;  // and of a partial sum.
  int macs = 0;  // Of the matrix unit in a cycle; 0 if it cannot be used.

  // Whether an operand is already spread over the tiles that will read it.
  bool left_in_place = false;
  bool right_in_place = false;

  auto operator<=>(const Product&) const = default;
};

struct Plan {
  double cycles = 0;
  Spread scratch;
  int64_t rounds = 0;  // Of compute or exchange, in its code.
  int64_t serial_splits = 1;

  // For one tile: its share of the slices that a serial split copies out and
  // in, and the messages that it receives, which are as many as it sends.
  int64_t slice_bytes = 0;
  int64_t messages = 0;
};

// The fastest plan that needs at most `budget` bytes of scratch on a tile or,
// if there is none, the smallest.
Plan PlanProduct(const Product& product, int64_t tiles, int64_t budget);

}  // namespace benday::ipu_sim

#endif  // BENDAY_BACKENDS_IPU_SIM_MODEL_PLANNER_H_
