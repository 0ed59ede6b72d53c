// The transforms of Winograd's F(2x2, 3x3), on one thread. A tile of 4x4 pixels
// and a 3x3 filter each become 16 points. The products of those give 2x2
// results. Every factor is a power of two, so hardly any accuracy is lost.

#ifndef BENDAY_BACKENDS_CPU_SIMD_WINOGRAD_H_
#define BENDAY_BACKENDS_CPU_SIMD_WINOGRAD_H_

#include <array>
#include <cstddef>
#include <cstdint>

namespace benday::cpu {

inline constexpr int64_t kPoints = 16;

// Where the nine taps of a panel of filters are, for one channel after another.
struct TapSteps {
  const float* first;
  int64_t tap;
  int64_t channel;
};

// The pixels of a square in each of two tiles, in bf16.
template <size_t kPixels>
using TwoSquares = std::array<std::array<const uint16_t*, kPixels>, 2>;

// In each routine the points are `step` apart.
struct WinogradRoutines {
  // Each point becomes a panel of [channels, panel_columns].
  void (*filters)(TapSteps taps, int64_t channels, float* points, int64_t step);

  void (*tile)(const std::array<const float*, kPoints>& pixels,
               int64_t channels, float* points, int64_t step);

  void (*results)(const float* points, int64_t step, int64_t channels,
                  const std::array<float*, 4>& pixels);

  // The transposes of `results` and of `filters`, for the filters' gradient.
  void (*result_gradients)(const std::array<const float*, 4>& pixels,
                           int64_t channels, float* points, int64_t step);
  void (*filter_gradients)(const float* points, int64_t step, int64_t channels,
                           float* taps, int64_t tap_step);

  // Only if MultipliesPairs(). As `tile` and `result_gradients`, but each float
  // gets a point of both tiles, rounded. They write whole vectors.
  void (*paired_tiles)(const TwoSquares<kPoints>& pixels, int64_t channels,
                       float* points, int64_t step) = nullptr;
  void (*paired_result_gradients)(const TwoSquares<4>& pixels, int64_t channels,
                                  float* points, int64_t step) = nullptr;
};

// For the best instruction set that this machine has.
WinogradRoutines GetWinogradRoutines();

}  // namespace benday::cpu

#endif  // BENDAY_BACKENDS_CPU_SIMD_WINOGRAD_H_
