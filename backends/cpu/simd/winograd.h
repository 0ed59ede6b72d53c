// The transforms of Winograd's F(2x2, 3x3) and F(4x4, 3x3), on one thread. A
// 3x3 filter and the pixels that a square of results reads each become as many
// points as those pixels are. The products of the points give the results.

#ifndef BENDAY_BACKENDS_CPU_SIMD_WINOGRAD_H_
#define BENDAY_BACKENDS_CPU_SIMD_WINOGRAD_H_

#include <array>
#include <cstdint>

namespace benday::cpu {

// The side of a square of results. The large one has about three times the
// error of the small one, whose factors are all powers of two.
inline constexpr int64_t kSmallSide = 2;
inline constexpr int64_t kLargeSide = 4;

constexpr int64_t PointsOf(int64_t side) { return (side + 2) * (side + 2); }

// The pixels of a square in row-major order, as far as it has any.
template <typename Element>
using Square = std::array<Element*, PointsOf(kLargeSide)>;

// Where the nine taps of a panel of filters are, for one channel after another.
struct TapSteps {
  const float* first;
  int64_t tap;
  int64_t channel;
};

using TwoSquares = std::array<Square<const uint16_t>, 2>;  // Of bf16.

// In each routine the points are `step` apart.
struct WinogradRoutines {
  // Each point becomes a panel of [channels, panel_columns].
  void (*filters)(TapSteps taps, int64_t channels, float* points, int64_t step);

  // Of the channels from `first` on.
  void (*tile)(const Square<const float>& pixels, int64_t first,
               int64_t channels, float* points, int64_t step);

  void (*results)(const float* points, int64_t step, int64_t channels,
                  const Square<float>& pixels);

  // The transposes of `results` and of `filters`, for the filters' gradient.
  void (*result_gradients)(const Square<const float>& pixels, int64_t first,
                           int64_t channels, float* points, int64_t step);
  void (*filter_gradients)(const float* points, int64_t step, int64_t channels,
                           float* taps, int64_t tap_step);

  // Only for the large side, if MultipliesPairs(). As `filters` on taps that it
  // rounds to bf16, and as `tile` on pixels of bf16. The points are not
  // rounded.
  void (*rounded_filters)(TapSteps taps, int64_t channels, float* points,
                          int64_t step) = nullptr;
  void (*narrow_tile)(const Square<const uint16_t>& pixels, int64_t first,
                      int64_t channels, float* points, int64_t step) = nullptr;

  // Only for the small side, if MultipliesPairs(). As `tile` and
  // `result_gradients`, but each float gets a point of both tiles, rounded.
  // They write whole vectors.
  void (*paired_tiles)(const TwoSquares& pixels, int64_t channels,
                       float* points, int64_t step) = nullptr;
  void (*paired_result_gradients)(const TwoSquares& pixels, int64_t channels,
                                  float* points, int64_t step) = nullptr;
};

// For the best instruction set that this machine has.
WinogradRoutines GetWinogradRoutines(int64_t side);

}  // namespace benday::cpu

#endif  // BENDAY_BACKENDS_CPU_SIMD_WINOGRAD_H_
