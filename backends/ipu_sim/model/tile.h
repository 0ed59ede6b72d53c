// What the basic actions of a tile cost. All times are in cycles.

#ifndef BENDAY_BACKENDS_IPU_SIM_MODEL_TILE_H_
#define BENDAY_BACKENDS_IPU_SIM_MODEL_TILE_H_

#include <algorithm>
#include <cstdint>

#include "core/base/rounding.h"
#include "core/base/tensor_type.h"

namespace benday::ipu_sim {

inline constexpr int kWorkers = 6;
inline constexpr int kVectorBytes = 8;
inline constexpr double kExchangeBytesPerCycle = 4;  // As PopLibs has it.

// A barrier, and the latency of an exchange: 133 ns on Mk1 (Jia et al. 2019).
inline constexpr double kSyncCycles = 213;

// To load or store a vector, from the 8 TB/s that tuned kernels reach on Mk1.
inline constexpr double kAccessCycles = 2;

// To start and join the workers; and to fill the matrix unit with a block of
// one operand, and drain it. TessellateIPU's measurements on Bow give their
// sum, and the second is fitted to PopLibs' benchmarks.
inline constexpr double kLaunchCycles = 310;
inline constexpr double kRefillCycles = 20;

// A tensor is not cut into smaller pieces.
inline constexpr int64_t kGrainBytes = 128;

// The chip has no 64-bit types.
inline int64_t ChipWidth(DType dtype) {
  return std::min<int64_t>(ByteWidth(dtype), 4);
}
inline int64_t ChipBytes(const TensorType& type) {
  return type.size() * ChipWidth(type.dtype);
}

// Equal pieces on consecutive tiles.
struct Spread {
  int64_t tiles = 0;
  int64_t bytes_each = 0;

  int64_t bytes() const { return tiles * bytes_each; }
};

inline Spread SpreadOver(int64_t tiles, int64_t bytes) {
  if (bytes == 0) return {};
  const int64_t share =
      std::max(CeilDiv(bytes, tiles), std::min(bytes, kGrainBytes));
  const int64_t each = CeilDiv(share, kVectorBytes) * kVectorBytes;
  return {CeilDiv(bytes, each), each};
}

// For the tile that loads and stores the most.
inline double AccessCycles(double bytes) {
  return bytes / kVectorBytes * kAccessCycles;
}

// A round of work that is bound by memory.
inline double PassCycles(double bytes) {
  return kLaunchCycles + AccessCycles(bytes);
}

// For the tile that sends or receives the most.
inline double ExchangeCycles(double bytes) {
  return bytes > 0 ? kSyncCycles + (bytes / kExchangeBytesPerCycle) : 0;
}

// To send each tile's piece elsewhere, and put it in order there.
inline double RearrangeCycles(double bytes) {
  return ExchangeCycles(bytes) + PassCycles(2 * bytes);
}

}  // namespace benday::ipu_sim

#endif  // BENDAY_BACKENDS_IPU_SIM_MODEL_TILE_H_
