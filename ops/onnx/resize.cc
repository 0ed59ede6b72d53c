// Resize and Upsample. Their weights depend on shapes alone, so each axis in
// turn is resampled through a table that is computed here.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <iterator>
#include <numeric>
#include <optional>
#include <string>
#include <vector>

#include "ops/composites/vocabulary.h"
#include "ops/onnx/rule.h"

namespace benday::onnx_ops {
namespace {

constexpr int64_t kMaxTable = int64_t{1} << 24;

struct Method {
  std::string mode;
  std::string transform;
  std::string rounding;
  double cubic_coefficient;
  bool antialias;
  bool exclude_outside;
  double extrapolation;
  bool is_unrounded;  // Whether formulas take a length from its scale.
};

// What happens to one axis. The crop is in fractions of the input.
struct Stretch {
  int64_t axis;
  int64_t from;
  int64_t to = 0;
  double scale = 1;
  double crop_start = 0;
  double crop_end = 1;
  std::optional<double> length;  // In place of `to`, for formulas.
};

// Where element `index` of the result lies in the input.
double SourceOf(const Method& method, const Stretch& stretch, int64_t index) {
  const auto x = static_cast<double>(index);
  const auto from = static_cast<double>(stretch.from);
  const double to = stretch.length.value_or(stretch.to);
  const std::string& transform = method.transform;
  if (transform == "asymmetric") return x / stretch.scale;
  if (transform == "tf_half_pixel_for_nn") return (x + 0.5) / stretch.scale;
  if (transform == "align_corners") {
    return to > 1 ? x * (from - 1) / (to - 1) : 0;
  }
  if (transform == "tf_crop_and_resize") {
    const double length = (stretch.crop_end - stretch.crop_start) * (from - 1);
    return (stretch.crop_start * (from - 1)) +
           (to > 1 ? x * length / (to - 1) : length / 2);
  }
  if (transform == "pytorch_half_pixel" && to <= 1) return 0;
  const double centered = ((x + 0.5) / stretch.scale) - 0.5;
  if (transform != "half_pixel_symmetric") return centered;
  return centered + ((from - (to / stretch.scale)) / 2);
}

double Nearest(const Method& method, const Stretch& stretch, double source) {
  // Rounding error must not move a source across a whole or a half position.
  const double snapped = std::round(2 * source) / 2;
  if (std::abs(source - snapped) < 1e-9) source = snapped;
  if (method.rounding == "by_direction") {
    return stretch.scale < 1 ? std::ceil(source) : std::floor(source);
  }
  if (method.rounding == "floor") return std::floor(source);
  if (method.rounding == "ceil") return std::ceil(source);
  return method.rounding == "round_prefer_ceil" ? std::floor(source + 0.5)
                                                : std::ceil(source - 0.5);
}

double FilterWeight(const Method& method, double distance) {
  if (method.mode != "cubic") return std::max(1 - distance, 0.0);
  const double a = method.cubic_coefficient;
  if (distance > 1) {
    return distance < 2 ? a * (distance - 1) * (distance - 2) * (distance - 2)
                        : 0;
  }
  return (distance - 1) * ((((a + 2) * distance) - 1) * distance - 1);
}

int64_t Inside(const Stretch& stretch, double position) {
  const auto last = static_cast<double>(stretch.from - 1);
  return static_cast<int64_t>(position > 0 ? std::min(position, last) : 0);
}

Value Pick(OpBuilder b, Value x, const Method& method, const Stretch& stretch,
           const std::vector<double>& sources) {
  Ints picks;
  for (double source : sources) {
    picks.push_back(Inside(stretch, Nearest(method, stretch, source)));
  }
  return b.Gather(x, b.IntVector(picks), stretch.axis);
}

Value Blend(OpBuilder b, Value x, const Method& method, const Stretch& stretch,
            const std::vector<double>& sources) {
  const double narrowing = method.antialias ? std::min(stretch.scale, 1.0) : 1;
  const double reach = std::ceil((method.mode == "cubic" ? 2 : 1) / narrowing);
  if (!Require(b, 2 * reach * static_cast<double>(stretch.to) <= kMaxTable,
               "the filter is too large: it needs more than the limit of ",
               kMaxTable, " weights")) {
    return {};
  }
  const auto taps = static_cast<int64_t>(2 * reach);
  Ints picks(taps * stretch.to);
  std::vector<double> weights(picks.size());
  for (int64_t i = 0; i < stretch.to; ++i) {
    double total = 0;
    for (int64_t tap = 0; tap < taps; ++tap) {
      const double position =
          std::floor(sources[i]) - reach + 1 + static_cast<double>(tap);
      const int64_t slot = (tap * stretch.to) + i;
      picks[slot] = Inside(stretch, position);
      if (method.exclude_outside &&
          static_cast<double>(picks[slot]) != position) {
        continue;
      }
      weights[slot] =
          FilterWeight(method, std::abs(position - sources[i]) * narrowing);
      total += weights[slot];
    }
    for (int64_t tap = 0; tap < taps && total != 0; ++tap) {
      weights[(tap * stretch.to) + i] /= total;
    }
  }
  const Shape table = {taps, stretch.to};
  return b.Emit(op::kBlend,
                {x, b.Reshape(b.IntVector(picks), table),
                 b.Reshape(FloatVector(b, weights, x.dtype()), table)},
                {{"axis", stretch.axis}});
}

Value ResizeAxis(OpBuilder b, Value x, const Method& method,
                 const Stretch& stretch) {
  if (!Require(b, stretch.to <= kMaxTable, "an axis of size ", stretch.to,
               " is over the limit of ", kMaxTable)) {
    return {};
  }
  std::vector<double> sources(stretch.to);
  Ints outside(stretch.to);
  bool unchanged = stretch.to == stretch.from;
  for (int64_t i = 0; i < stretch.to; ++i) {
    sources[i] = SourceOf(method, stretch, i);
    unchanged = unchanged && sources[i] == static_cast<double>(i);
    outside[i] = static_cast<int64_t>(
        sources[i] < 0 || sources[i] > static_cast<double>(stretch.from - 1));
  }
  if (unchanged) return x;
  if (stretch.from == 0) return b.Fail("cannot resize an empty axis");
  // Nothing would bound the width of an empty result's filter.
  const bool picks = method.mode == "nearest" || stretch.to == 0;
  Value y = (picks ? Pick : Blend)(b, x, method, stretch, sources);
  if (method.transform != "tf_crop_and_resize") return y;
  Value beyond = b.Cast(b.IntVector(outside), DType::kBool);
  return b.Select(Along(b, beyond, stretch.axis, x.rank()),
                  method.extrapolation, y);
}

Value ResizeAxes(OpBuilder b, Value x, const Method& method,
                 const std::vector<Stretch>& stretches) {
  const bool blends = method.mode != "nearest";
  Value y = blends ? AsReal(b, x) : x;
  // The last axis is the slowest to gather along, so it goes while x is small.
  for (auto it = stretches.rbegin(); it != stretches.rend() && b.ok(); ++it) {
    y = ResizeAxis(b, y, method, *it);
  }
  return b.Cast(y, x.dtype());
}

void SetScales(OpBuilder b, const Method& method,
               const std::vector<double>& scales,
               std::vector<Stretch>& stretches) {
  Require(b, scales.size() == stretches.size(), "needs ", stretches.size(),
          " scales, not ", scales.size());
  for (size_t i = 0; i < scales.size() && b.ok(); ++i) {
    Stretch& stretch = stretches[i];
    stretch.scale = scales[i];
    // In f32, like the scale, or a third of 9 could come out below 3.
    const float size =
        static_cast<float>(stretch.from) * static_cast<float>(scales[i]);
    if (!Require(b, scales[i] > 0 && size <= kMaxExtent, "the scale ",
                 scales[i], " is out of range")) {
      return;
    }
    stretch.to = static_cast<int64_t>(size);
    const bool is_unrounded =
        method.is_unrounded && (method.transform == "align_corners" ||
                                method.transform == "pytorch_half_pixel");
    if (is_unrounded) stretch.length = size;
    const bool by_ends =
        (method.transform == "align_corners" && !is_unrounded) ||
        method.transform == "tf_crop_and_resize";
    if (by_ends && size != std::floor(size)) {
      b.builder().FailWith(
          Unsupported("runtimes disagree on ", method.transform,
                      " for a scale that gives the fractional size ", size,
                      "; give sizes instead of scales"));
    }
  }
}

void SetSizes(OpBuilder b, const Node& node, const Ints& sizes,
              std::vector<Stretch>& stretches) {
  const std::string policy = Choice(b, node, "keep_aspect_ratio_policy",
                                    {"stretch", "not_larger", "not_smaller"});
  if (!Require(b, sizes.size() == stretches.size(), "needs ", stretches.size(),
               " sizes, not ", sizes.size())) {
    return;
  }
  double smallest = kInfinity;
  double largest = 0;
  for (size_t i = 0; i < sizes.size(); ++i) {
    Stretch& stretch = stretches[i];
    RequireExtent(b, sizes[i], 0, "a size");
    stretch.to = sizes[i];
    if (stretch.from == 0) continue;
    stretch.scale =
        static_cast<double>(sizes[i]) / static_cast<double>(stretch.from);
    smallest = std::min(smallest, stretch.scale);
    largest = std::max(largest, stretch.scale);
  }
  if (policy == "stretch" || !b.ok()) return;
  for (Stretch& stretch : stretches) {
    stretch.scale = policy == "not_larger" ? smallest : largest;
    stretch.to =
        std::llround(stretch.scale * static_cast<double>(stretch.from));
    RequireExtent(b, stretch.to, 0, "a size");
  }
}

std::vector<Stretch> StretchesOf(Value x, const Ints& axes) {
  std::vector<Stretch> stretches;
  for (int64_t axis : axes) stretches.push_back({axis, x.dim(axis)});
  return stretches;
}

// Also Resize at opset 10.
Value Upsample(OpBuilder b, const Node& node) {
  Value x = node.input();
  const Attributes& attrs = node.attrs();
  const Method method = {
      .mode = Choice(b, node, "mode", {"nearest", "linear", "bilinear"}),
      .transform = "asymmetric",
      .rounding = attrs.GetBool(kPopartAttribute) ? "floor" : "by_direction"};
  std::vector<double> scales = attrs.GetFloats("scales");
  if (Value given = InputOr(b, node, 1, "scales")) {
    scales = KnownFloats(b, given, "the scales");
  }
  if (attrs.Has("height_scale")) {
    scales = {1, 1, attrs.GetFloat("height_scale"),
              attrs.GetFloat("width_scale")};
  }
  std::vector<Stretch> stretches = StretchesOf(x, AllAxes(x.rank()));
  SetScales(b, method, scales, stretches);
  return ResizeAxes(b, x, method, stretches);
}

Value Resize(OpBuilder b, const Node& node) {
  Value x = node.input();
  const Attributes& attrs = node.attrs();
  if (Opset(node) < 11) {
    for (const char* name :
         {"antialias", "axes", "coordinate_transformation_mode",
          "cubic_coeff_a", "exclude_outside", "extrapolation_value",
          "keep_aspect_ratio_policy", "nearest_mode"}) {
      Require(b, !attrs.Has(name), "'", name, "' needs a newer opset");
    }
    Require(b, node.input_count() == 2, "it takes 2 inputs at opset 10");
    return Upsample(b, node);
  }
  const Method method = {
      Choice(b, node, "mode", {"nearest", "linear", "cubic"}),
      Choice(b, node, "coordinate_transformation_mode",
             {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel",
              "align_corners", "asymmetric", "tf_half_pixel_for_nn",
              "tf_crop_and_resize"}),
      Choice(b, node, "nearest_mode",
             {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}),
      attrs.GetFloat("cubic_coeff_a", -0.75),
      attrs.GetBool("antialias"),
      attrs.GetBool("exclude_outside"),
      attrs.GetFloat("extrapolation_value"),
      attrs.GetBool(kPopartAttribute)};
  std::vector<Stretch> stretches = StretchesOf(
      x, Axes(b, attrs.GetInts("axes", AllAxes(x.rank())), x.rank()));
  if (method.transform == "tf_crop_and_resize") {
    const std::vector<double> crop = KnownFloats(b, node.input(1), "roi");
    const size_t count = stretches.size();
    Require(b, crop.size() == 2 * count, "roi needs ", 2 * count, " elements");
    for (size_t i = 0; i < count && b.ok(); ++i) {
      stretches[i].crop_start = crop[i];
      stretches[i].crop_end = crop[count + i];
    }
  }
  const std::vector<double> scales = KnownFloats(b, node.input(2), "scales");
  const Ints sizes = IntsFrom(b, node, 3, "sizes");
  Require(b, scales.empty() != sizes.empty(), "needs either scales or sizes");
  if (sizes.empty()) {
    SetScales(b, method, scales, stretches);
  } else {
    SetSizes(b, node, sizes, stretches);
  }
  return ResizeAxes(b, x, method, stretches);
}

}  // namespace

OnnxOps ResizeOps() {
  return {
      {"Resize",
       {1, 4},
       "antialias:int? axes:ints? coordinate_transformation_mode:string? "
       "cubic_coeff_a:float? exclude_outside:int? extrapolation_value:float? "
       "keep_aspect_ratio_policy:string? mode:string? nearest_mode:string? "
       "popart:int?",
       Resize},
      {"Upsample",
       {1, 2},
       "height_scale:float? mode:string? scales:floats? width_scale:float?",
       Upsample},
  };
}

}  // namespace benday::onnx_ops
