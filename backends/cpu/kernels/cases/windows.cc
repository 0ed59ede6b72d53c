// Convolutions and pools.

#include <algorithm>
#include <cstdint>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/substitute.h"
#include "backends/cpu/kernels/cases/cases.h"

namespace benday::cases {

Cases Windows() {
  Cases cases;
  // The batch, channels, filters, groups and the side of an image.
  const std::vector<Ints> sizes = {
      {0, 2, 2, 1, 6},     {1, 1, 1, 1, 5},    {2, 3, 17, 1, 9},
      {2, 6, 4, 2, 7},     {1, 19, 19, 19, 8}, {3, 21, 35, 1, 19},
      {1, 130, 150, 1, 5}, {5, 16, 8, 1, 23},  {3, 8, 8, 8, 21},
      {3, 259, 70, 1, 6},  {5, 19, 256, 1, 10}};
  for (const auto& [kernel, window] :
       {std::pair{
            Ints{1, 1},
            "strides=[1,1] dilations=[1,1] pads_before=[0,0] pads_after=[0,0]"},
        {{3, 3},
         "strides=[1,1] dilations=[1,1] pads_before=[1,1] pads_after=[1,1]"},
        {{3, 2},
         "strides=[2,3] dilations=[2,1] pads_before=[2,0] pads_after=[0,3]"},
        {{1, 1},
         "strides=[2,2] dilations=[1,1] pads_before=[0,1] pads_after=[0,0]"},
        {{1, 1},
         "strides=[2,3] dilations=[1,1] pads_before=[0,0] pads_after=[0,0]"},
        {{4}, "strides=[2] dilations=[1] pads_before=[3] pads_after=[0]"},
        {{2, 1, 2},
         "strides=[3,4,2] dilations=[1,1,2] pads_before=[0,0,1] "
         "pads_after=[1,0,0]"}}) {
    for (const Ints& size : sizes) {
      Shape x = {size[0], size[1]};
      x.resize(2 + kernel.size(), size[4]);
      Shape w = kernel;
      w.insert(w.begin(), {size[2], size[1] / size[3]});
      cases.push_back(
          GraphOf(absl::StrCat("x: f32", ShapeToString(x), ", w: f32",
                               ShapeToString(w)),
                  absl::Substitute(R"(y = conv(x, w) $0 groups=$1
              dy = sin(y)
              dx = conv_input_grad(dy, w) $0 groups=$1 shape=$2
              dw = conv_filter_grad(x, dy) $0 groups=$1 shape=$3
              ties = relu(x)
              p = max_pool(ties) $0 kernel=$4
              dp = cos(p)
              dq = max_pool_grad(ties, dp) $0 kernel=$4)",
                                   window, size[3], ShapeToString(x),
                                   ShapeToString(w), ShapeToString(kernel)),
                  "y, dx, dw, p, dq"));
    }
  }
  return cases;
}

// The image, the filters, the groups and the window. oneDNN has no tuned code
// for most of these.
Cases UnusualWindows() {
  Cases cases;
  const auto add = [&](const Shape& x, const Shape& w, int64_t groups,
                       const Ints& strides, const Ints& dilations,
                       const Ints& before, const Ints& after) {
    const std::string window = absl::Substitute(
        "strides=$0 dilations=$1 pads_before=$2 pads_after=$3 groups=$4",
        ShapeToString(strides), ShapeToString(dilations), ShapeToString(before),
        ShapeToString(after), groups);
    cases.push_back(GraphOf(
        absl::StrCat("x: f32", ShapeToString(x), ", w: f32", ShapeToString(w)),
        absl::Substitute(R"(y = conv(x, w) $0
            dy = tanh(y)
            dx = conv_input_grad(dy, w) $0 shape=$1
            dw = conv_filter_grad(x, dy) $0 shape=$2)",
                         window, ShapeToString(x), ShapeToString(w)),
        "y, dx, dw"));
  };
  add({2, 251, 300}, {251, 1, 7}, 251, {1}, {2}, {12}, {0});
  add({1, 48, 900}, {24, 12, 19}, 4, {1}, {1}, {9}, {9});
  add({1, 1, 9000}, {10, 1, 64}, 1, {8}, {1}, {70}, {3});
  add({1, 3, 64, 48}, {40, 3, 8, 8}, 1, {8, 8}, {1, 1}, {0, 0}, {0, 0});

  std::mt19937 random(1);  // NOLINT(*-msc51-cpp, *-random-generator-seed)
  const auto draw = [&](int64_t low, int64_t high) {
    return low + static_cast<int64_t>(random() % (high - low + 1));
  };
  for (int i = 0; i < 90; ++i) {
    const bool is_depthwise = i % 3 == 0;
    const int64_t groups = is_depthwise ? draw(2, 40) : draw(1, 3);
    Shape x = {draw(1, 2), groups * (is_depthwise ? 1 : draw(1, 9))};
    Shape w = {groups * (is_depthwise ? 1 : draw(1, 9)), x[1] / groups};
    Ints strides, dilations, before, after;
    const int64_t axes = draw(1, 3);
    for (int64_t axis = 0; axis < axes; ++axis) {
      x.push_back(draw(1, axes == 1 ? 200 : 20 / axes));
      w.push_back(draw(1, 12 / axes));
      strides.push_back(draw(1, 4));
      dilations.push_back(draw(1, 4));
      before.push_back(draw(0, 7));
      const int64_t span = (w.back() - 1) * dilations.back() + 1;
      after.push_back(std::max(draw(0, 7), span - before.back() - x.back()));
    }
    add(x, w, groups, strides, dilations, before, after);
  }
  return cases;
}

// Images, height, width, channels, filters, padding, and the result's height
// and width. They have squares of both sides, and filters whose points are kept
// or are made by each task.
Cases Winograd() {
  Cases cases;
  Expand(cases,
         GraphOf("x: f32[$0,$3,$1,$2], w: f32[$4,$3,3,3], dy: f32[$0,$4,$6,$7]",
                 absl::StrReplaceAll(
                     R"(y = conv(x, w) WINDOW
        dx = conv_input_grad(dy, w) WINDOW shape=[$0,$3,$1,$2]
        dw = conv_filter_grad(x, dy) WINDOW shape=[$4,$3,3,3])",
                     {{"WINDOW",
                       "strides=[1,1] dilations=[1,1] pads_before=[$5,1] "
                       "pads_after=[1,$5] groups=1"}}),
                 "y, dx, dw"),
         {{2, 13, 10, 35, 33, 1, 13, 10},
          {3, 12, 15, 32, 83, 0, 11, 14},
          {1, 14, 12, 40, 32, 3, 16, 14},
          {2, 41, 40, 32, 34, 1, 41, 40},
          {4, 41, 40, 32, 33, 1, 41, 40},
          {2, 7, 8, 70, 99, 1, 7, 8},
          {9, 6, 6, 33, 140, 1, 6, 6},
          {3, 17, 22, 131, 135, 1, 17, 22},
          {3, 18, 19, 170, 175, 1, 18, 19}});
  return cases;
}

}  // namespace benday::cases
