// How Winograd's kernels cut images whose channels are last.

#ifndef BENDAY_BACKENDS_CPU_CONVOLUTION_WINOGRAD_TILES_H_
#define BENDAY_BACKENDS_CPU_CONVOLUTION_WINOGRAD_TILES_H_

#include <array>
#include <cstdint>

#include "backends/cpu/simd/matrix.h"
#include "core/base/rounding.h"
#include "core/base/tensor_type.h"

namespace benday::cpu {

inline constexpr int64_t kTaps = 9;

// An odd number of cache lines, so that the points use different sets.
inline int64_t Spread(int64_t floats) {
  return (CeilDiv(floats, kLineFloats) | 1) * kLineFloats;
}

// The 2x2 squares of a convolution's results.
class Tiles {
 public:
  struct Corner {
    int64_t image;
    int64_t row;
    int64_t column;
  };

  explicit Tiles(const Shape& results)
      : images_(results[0]),
        down_(CeilDiv(results[1], 2)),
        across_(CeilDiv(results[2], 2)) {}

  int64_t count() const { return images_ * down_ * across_; }

  Corner CornerOf(int64_t tile) const {
    const int64_t row = tile / across_;
    return {row / down_, row % down_ * 2, tile % across_ * 2};
  }

 private:
  int64_t images_;
  int64_t down_;
  int64_t across_;
};

// The pixels of a square in row-major order, with `outside` for those that the
// image lacks.
template <int64_t kSide, typename Float>
std::array<Float*, kSide * kSide> SquareAt(const Tiles::Corner& corner,
                                           Float* images, const Shape& shape,
                                           Float* outside) {
  const int64_t height = shape[1], width = shape[2], channels = shape[3];
  std::array<Float*, kSide * kSide> pixels;
  for (int64_t p = 0; p < kSide * kSide; ++p) {
    const int64_t y = corner.row + p / kSide;
    const int64_t x = corner.column + p % kSide;
    pixels[p] =
        y >= 0 && y < height && x >= 0 && x < width
            ? images + ((corner.image * height + y) * width + x) * channels
            : outside;
  }
  return pixels;
}

}  // namespace benday::cpu

#endif  // BENDAY_BACKENDS_CPU_CONVOLUTION_WINOGRAD_TILES_H_
