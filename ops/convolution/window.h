// The geometry of the ops in vocabulary.h, for their rules and their kernels.

#ifndef BENDAY_OPS_CONVOLUTION_WINDOW_H_
#define BENDAY_OPS_CONVOLUTION_WINDOW_H_

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <functional>
#include <vector>

#include "core/ir/graph.h"
#include "ops/convolution/vocabulary.h"  // IWYU pragma: export

namespace benday {

inline constexpr int kMaxSpatialAxes = 3;

// How a window slides along one spatial axis.
struct WindowAxis {
  int64_t size = 1;  // Of the image.
  int64_t kernel = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t before = 0;
  int64_t after = 0;

  int64_t span() const { return ((kernel - 1) * dilation) + 1; }

  // How far the window can move within the padded image.
  int64_t travel() const { return before + size + after - span(); }
  int64_t count() const { return (travel() / stride) + 1; }

  int64_t Position(int64_t window, int64_t tap) const {
    return (window * stride) + (tap * dilation) - before;
  }

  // The first tap of a window that is at `position` or beyond, if any is.
  int64_t FirstTapFrom(int64_t window, int64_t position) const {
    const int64_t gap = position - Position(window, 0);
    return std::clamp<int64_t>((gap + dilation - 1) / dilation, 0, kernel);
  }

  // The first window whose tap is at `position` or beyond, or else the count.
  int64_t FirstWindowFrom(int64_t tap, int64_t position) const {
    const int64_t gap = position - Position(0, tap);
    return std::clamp<int64_t>((gap + stride - 1) / stride, 0, count());
  }
};

using Window = std::vector<WindowAxis>;

// One field of each axis, as in Field(window, &WindowAxis::stride).
template <typename Member>
Ints Field(const Window& window, Member member) {
  Ints values;
  for (const WindowAxis& axis : window) {
    values.push_back(std::invoke(member, axis));
  }
  return values;
}

Attributes AttributesOf(const Window& window);

inline bool HasChannelsLast(const Node& node) {
  return node.attrs().GetBool("channels_last");
}

// An image's shape, from that with the channels first to that which `node`
// sees, and back.
Shape StoredShape(const Node& node, Shape shape);
Shape LogicalShape(const Node& node, Shape shape);

// The logical shapes of the image and the filters of a conv, or of its
// gradients.
struct ConvShapes {
  Shape x;
  Shape w;
};
ConvShapes ConvShapesOf(const Node& node);

// Whether it has several groups, each of one channel and one filter.
inline bool IsDepthwise(const Node& node) {
  const Shape filters = ConvShapesOf(node).w;
  const int64_t groups = node.attrs().GetInt("groups");
  return groups > 1 && filters[0] == groups && filters[1] == 1;
}

// Fails unless the attributes fit the operands, and at least one window fits.
absl::StatusOr<Window> WindowOf(const Node& node);

// Visits the taps of a window that are not padding.
class WindowWalker {
 public:
  explicit WindowWalker(const Window& window);

  // The numbers of elements in one channel of the image, of the result and of
  // the filter.
  int64_t image_size() const { return image_size_; }
  int64_t window_count() const { return window_count_; }
  int64_t tap_count() const { return tap_count_; }

  // Calls `visit(window, tap, position)`, with three row-major indices, in
  // that order of significance.
  template <typename Visitor>
  void ForEachTap(const Visitor& visit) const {
    int64_t window = 0;
    for (int64_t i = 0; i < counts_[0]; ++i) {
      const Taps depth = TapsOf(axes_[0], i);
      for (int64_t j = 0; j < counts_[1]; ++j) {
        const Taps height = TapsOf(axes_[1], j);
        for (int64_t k = 0; k < counts_[2]; ++k) {
          VisitWindow(window++, depth, height, TapsOf(axes_[2], k), visit);
        }
      }
    }
  }

  // The same for one window.
  template <typename Visitor>
  void ForEachTapOf(int64_t window, const Visitor& visit) const {
    const int64_t row = window / counts_[2];
    VisitWindow(window, TapsOf(axes_[0], row / counts_[1]),
                TapsOf(axes_[1], row % counts_[1]),
                TapsOf(axes_[2], window % counts_[2]), visit);
  }

  // window_argmax for the channel that starts at index `first` of x.
  template <typename T>
  void ArgMax(const T* channel, int64_t first, int64_t none,
              int64_t* indices) const {
    std::fill_n(indices, window_count_, none);
    int64_t current = -1;
    T best = 0;
    ForEachTap([&](int64_t window, int64_t /*tap*/, int64_t position) {
      const T value = channel[position];
      const bool wins =
          window != current || (!(value <= best) && !std::isnan(best));
      current = window;
      best = wins ? value : best;
      indices[window] = wins ? first + position : indices[window];
    });
  }

 private:
  // The taps of one window along one axis that are inside the image.
  struct Taps {
    int64_t begin;
    int64_t end;
    int64_t origin;  // The position of tap 0.
  };

  // Not from a table, which a plan too large to run would still have to fill.
  static Taps TapsOf(const WindowAxis& axis, int64_t window) {
    const int64_t origin = axis.Position(window, 0);
    if (origin >= 0 && origin + axis.span() <= axis.size) {
      return {0, axis.kernel, origin};
    }
    return {axis.FirstTapFrom(window, 0), axis.FirstTapFrom(window, axis.size),
            origin};
  }

  template <typename Visitor>
  void VisitWindow(int64_t window, const Taps& depth, const Taps& height,
                   const Taps& width, const Visitor& visit) const {
    const auto& [z, y, x] = axes_;
    for (int64_t i = depth.begin; i < depth.end; ++i) {
      const int64_t plane = (depth.origin + (i * z.dilation)) * y.size;
      for (int64_t j = height.begin; j < height.end; ++j) {
        const int64_t row = (plane + height.origin + (j * y.dilation)) * x.size;
        const int64_t tap = ((i * y.kernel) + j) * x.kernel;
        for (int64_t k = width.begin; k < width.end; ++k) {
          visit(window, tap + k, row + width.origin + (k * x.dilation));
        }
      }
    }
  }

  std::array<WindowAxis, kMaxSpatialAxes> axes_;
  std::array<int64_t, kMaxSpatialAxes> counts_;
  int64_t image_size_ = 1;
  int64_t window_count_ = 1;
  int64_t tap_count_ = 1;
};

}  // namespace benday

#endif  // BENDAY_OPS_CONVOLUTION_WINDOW_H_
