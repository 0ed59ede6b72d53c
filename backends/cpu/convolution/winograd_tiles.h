// How Winograd's kernels cut images whose channels are last.

#ifndef BENDAY_BACKENDS_CPU_CONVOLUTION_WINOGRAD_TILES_H_
#define BENDAY_BACKENDS_CPU_CONVOLUTION_WINOGRAD_TILES_H_

#include <algorithm>
#include <cstdint>

#include "backends/cpu/simd/gemm.h"
#include "backends/cpu/simd/winograd.h"
#include "core/base/rounding.h"
#include "core/base/tensor_type.h"

namespace benday::cpu {

inline constexpr int64_t kTaps = 9;

// An odd number of cache lines, so that the points use different sets.
inline int64_t Spread(int64_t floats) {
  return (CeilDiv(floats, kLineFloats) | 1) * kLineFloats;
}

// The size of the fewest equal pieces of at most `most`.
inline int64_t EvenPiece(int64_t size, int64_t most, int64_t multiple) {
  return RoundUp(CeilDiv(size, CeilDiv(size, most)), multiple);
}

// The squares of a convolution's results.
class Tiles {
 public:
  struct Corner {
    int64_t image;
    int64_t row;
    int64_t column;
  };

  Tiles(const Shape& results, int64_t side)
      : side_(side),
        images_(results[0]),
        down_(CeilDiv(results[1], side)),
        across_(CeilDiv(results[2], side)) {}

  int64_t side() const { return side_; }
  int64_t points() const { return PointsOf(side_); }
  int64_t count() const { return images_ * down_ * across_; }

  Corner CornerOf(int64_t tile) const {
    const int64_t row = tile / across_;
    return {row / down_, row % down_ * side_, tile % across_ * side_};
  }

  // Roughly the pixels of images of `shape` that some tiles read, for a
  // prefetch. `first` is a piece of the first pixel.
  Area PixelsOf(int64_t begin, int64_t end, const Shape& shape,
                const Area& first) const {
    end = std::min(end, count());
    if (begin >= end) return {};
    const auto start = [&](const Corner& corner, int64_t rows) {
      return (corner.image * shape[1] + std::min(corner.row + rows, shape[1])) *
             shape[2];
    };
    const int64_t skipped = start(CornerOf(begin), 0);
    return {first.data + skipped * first.stride, first.stride,
            start(CornerOf(end - 1), side_ + 1) - skipped, first.columns};
  }

 private:
  int64_t side_;
  int64_t images_;
  int64_t down_;
  int64_t across_;
};

// With `outside` for the pixels that the image lacks.
template <typename Element>
void FindSquare(const Tiles::Corner& corner, int64_t side, Element* images,
                const Shape& shape, Element* outside, Square<Element>& square) {
  const int64_t height = shape[1], width = shape[2], channels = shape[3];
  Element** pixel = square.data();
  for (int64_t y = corner.row; y < corner.row + side; ++y) {
    const uint64_t inside = y >= 0 && y < height ? width : 0;
    const int64_t row = (corner.image * height + y) * width;
    for (int64_t x = corner.column; x < corner.column + side; ++x) {
      *pixel++ = static_cast<uint64_t>(x) < inside
                     ? images + (row + x) * channels
                     : outside;
    }
  }
}

// As GemmRoutines::multiply, for any number of rows.
inline void MultiplyRows(const GemmRoutines& gemm, const Product& product,
                         Spacing spacing, const Prefetches& prefetches) {
  Product strips = product;
  strips.m -= product.m % kStripRows;
  if (strips.m > 0) gemm.multiply(strips, spacing, prefetches);
  if (strips.m < product.m) {
    gemm.multiply(product.From(strips.m, 0), spacing, Prefetches());
  }
}

}  // namespace benday::cpu

#endif  // BENDAY_BACKENDS_CPU_CONVOLUTION_WINOGRAD_TILES_H_
