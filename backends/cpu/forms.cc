#include "backends/cpu/forms.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <numeric>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "backends/cpu/ops.h"
#include "backends/cpu/simd/gemm.h"

namespace benday::cpu {
namespace {

// A form, as steps through the weight's row-major elements. The rows of a panel
// are its terms for each tap in turn.
struct Walk {
  Walk(const Shape& shape, std::string_view form) {
    if (form == kTapPanels) {
      columns = shape[0];
      terms = shape[1];
      taps = term_step = ElementCount(shape) / columns / terms;
      column_step = terms * taps;
      return;
    }
    const Shape matrix = AsMatrix(shape).value_or(Shape{0, 0});
    const bool transposed =
        form == kTransposedPanels || form == kTransposedPairs;
    terms = matrix[transposed ? 1 : 0];
    columns = matrix[transposed ? 0 : 1];
    (transposed ? column_step : term_step) = matrix[1];
  }

  int64_t columns;
  int64_t terms;
  int64_t taps = 1;
  int64_t column_step = 1;
  int64_t term_step = 1;
};

// Goes through a few terms of all panels at a time, which stay in the cache in
// both orders.
template <typename T, bool kPacks>
void Reorder(const Walk& walk, const T* from, T* to) {
  constexpr int64_t kTermsAtOnce = 32;
  const int64_t lanes = GetGemmRoutines().panel_columns;
  const int64_t step = walk.column_step;
  const int64_t at_once = step == 1 ? kTermsAtOnce : walk.terms;
  for (int64_t first = 0; first < walk.terms; first += at_once) {
    const int64_t last = std::min(first + at_once, walk.terms);
    for (int64_t column = 0; column < walk.columns; column += lanes) {
      const int64_t width = std::min(lanes, walk.columns - column);
      for (int64_t term = first; term < last; ++term) {
        for (int64_t tap = 0; tap < walk.taps; ++tap) {
          const int64_t plain = column * step + term * walk.term_step + tap;
          const int64_t packed = column * walk.taps * walk.terms +
                                 (tap * walk.terms + term) * width;
          if (step == 1) {
            std::copy_n(from + (kPacks ? plain : packed), width,
                        to + (kPacks ? packed : plain));
          } else if (kPacks) {
            for (int64_t j = 0; j < width; ++j)
              to[packed + j] = from[plain + j * step];
          } else {
            for (int64_t j = 0; j < width; ++j)
              to[plain + j * step] = from[packed + j];
          }
        }
      }
    }
  }
}

// For a matrix whose terms are adjacent: each panel is a transpose.
void PackByTransposes(const Walk& walk, const float* from, float* to) {
  const GemmRoutines routines = GetGemmRoutines();
  for (int64_t column = 0; column < walk.columns;
       column += routines.panel_columns) {
    const int64_t width =
        std::min(routines.panel_columns, walk.columns - column);
    routines.transpose(from + column * walk.column_step, walk.column_step,
                       width, walk.terms, to + column * walk.terms, width);
  }
}

template <bool kPacks>
void Reorder(const Walk& walk, DType dtype, const void* from, void* to) {
  if (kPacks && dtype == DType::kF32 && walk.taps == 1 &&
      walk.column_step > 1) {
    PackByTransposes(walk, static_cast<const float*>(from),
                     static_cast<float*>(to));
  } else if (dtype == DType::kF32) {
    Reorder<float, kPacks>(walk, static_cast<const float*>(from),
                           static_cast<float*>(to));
  } else {
    Reorder<uint16_t, kPacks>(walk, static_cast<const uint16_t*>(from),
                              static_cast<uint16_t*>(to));
  }
}

// From the panel at `column` on.
template <bool kPacks>
void ReorderPairs(const Walk& walk, int64_t column, const uint16_t* from,
                  uint16_t* to) {
  const int64_t lanes = GetGemmRoutines().panel_columns;
  for (; column < walk.columns; column += lanes) {
    const int64_t width = std::min(lanes, walk.columns - column);
    for (int64_t term = 0; term < walk.terms; ++term) {
      for (int64_t j = 0; j < width; ++j) {
        const int64_t plain =
            (column + j) * walk.column_step + term * walk.term_step;
        const int64_t packed =
            column * walk.terms + (term / 2 * width + j) * 2 + term % 2;
        to[kPacks ? packed : plain] = from[kPacks ? plain : packed];
      }
    }
  }
}

void PackPairs(const Walk& walk, const KernelArgs& args) {
  const GemmRoutines routines = GetGemmRoutines(Factors::kRounded);
  const int64_t whole =
      routines.has_pairs ? walk.columns & -routines.panel_columns : 0;
  if (whole > 0) {
    routines.pack_b(
        {args.in<float>(), std::max(walk.column_step, walk.term_step) / 2,
         walk.column_step > 1, /*paired=*/true},
        walk.terms, whole, args.out<float>());
  }
  ReorderPairs</*kPacks=*/true>(walk, whole, args.in<uint16_t>(),
                                args.out<uint16_t>());
}

// Transposes a matrix of `cell` bytes for each element, a cycle at a time.
void TransposeCells(std::byte* cells, int64_t rows, int64_t columns,
                    int64_t cell) {
  std::vector<bool> is_placed(rows * columns);
  std::vector<std::byte> first(cell);
  for (int64_t start = 0; start < rows * columns; ++start) {
    if (is_placed[start]) continue;
    std::memcpy(first.data(), cells + (start * cell), cell);
    for (int64_t to = start; !is_placed[to];) {
      const int64_t from = (to % rows * columns) + (to / rows);
      std::memcpy(cells + (to * cell),
                  from == start ? first.data() : cells + (from * cell), cell);
      is_placed[to] = true;
      to = from;
    }
  }
}

// Fresh pages cost several times what copying does. So bands of the weight pass
// through a small buffer: of whole panels where those are adjacent, and else of
// some terms, whose pieces of panels then change places.
template <bool kPacks>
absl::Status ReorderInPlace(std::byte* weight, const TensorType& type,
                            std::string_view form) {
  if (!HasForm(type, form) || IsPaired(form))
    return Internal(type.ToString(), " has no form '", form, "'");
  constexpr int64_t kMostTerms = 64;
  constexpr int64_t kFewestTerms = 8;
  const int64_t lanes = GetGemmRoutines().panel_columns;
  const int64_t width = ByteWidth(type.dtype);
  const Walk whole(type.shape, form);
  Walk band = whole;
  if (whole.column_step > 1) {
    band.columns = std::min(lanes, whole.columns);
  } else if (whole.columns % lanes == 0 && whole.terms % kFewestTerms == 0) {
    band.terms = std::gcd(whole.terms, kMostTerms);
  }
  const int64_t bytes = band.columns * band.terms * band.taps * width;
  ABSL_ASSIGN_OR_RETURN(Tensor buffer, Tensor::Zeros({DType::kU8, {bytes}}));
  const int64_t bands = whole.terms / band.terms;
  const int64_t panels = whole.columns / lanes;
  const int64_t cell = band.terms * lanes * width;
  if (bands > 1 && !kPacks) TransposeCells(weight, panels, bands, cell);
  for (int64_t at = 0; at < type.bytes(); at += bytes) {
    const int64_t size = std::min(bytes, type.bytes() - at);
    band.columns = size / width / band.terms / band.taps;
    std::memcpy(buffer.mutable_data(), weight + at, size);
    Reorder<kPacks>(band, type.dtype, buffer.data(), weight + at);
  }
  if (bands > 1 && kPacks) TransposeCells(weight, bands, panels, cell);
  return absl::OkStatus();
}

}  // namespace

std::optional<Shape> AsMatrix(Shape shape) {
  std::erase(shape, 1);
  if (shape.size() != 2) return std::nullopt;
  return shape;
}

bool HasForm(const TensorType& type, std::string_view form) {
  if (type.size() == 0 || !IsFloat(type.dtype) || type.dtype == DType::kF64)
    return false;
  if (form == kTapPanels) {
    return type.dtype == DType::kF32 && type.rank() > 2 &&
           type.shape[0] % GetGemmRoutines().panel_columns == 0;
  }
  if (IsPaired(form)) {
    return type.dtype == DType::kBF16 && type.rank() == 2 &&
           type.shape[0] % 2 == 0 && type.shape[1] % 2 == 0;
  }
  return (form == kPanels || form == kTransposedPanels) && AsMatrix(type.shape);
}

Kernel PrepareReorder(const Node& node, const KernelContext& /*context*/) {
  const Value weight = node.input();
  const std::string form = node.attrs().GetString("form");
  return {[walk = Walk(weight.shape(), form), dtype = weight.dtype(),
           pairs = IsPaired(form),
           packs = node.is(kPack)](const KernelArgs& args) {
    if (pairs) {
      packs ? PackPairs(walk, args)
            : ReorderPairs<false>(walk, 0, args.in<uint16_t>(),
                                  args.out<uint16_t>());
    } else {
      packs ? Reorder<true>(walk, dtype, args.inputs[0], args.outputs[0])
            : Reorder<false>(walk, dtype, args.inputs[0], args.outputs[0]);
    }
    return absl::OkStatus();
  }};
}

absl::Status CpuMemory::Pack(const Buffer& weight, const TensorType& type,
                             std::string_view form) {
  return ReorderInPlace</*kPacks=*/true>(
      static_cast<std::byte*>(weight.start.get()), type, form);
}

absl::Status CpuMemory::Unpack(const Buffer& weight, const TensorType& type,
                               std::string_view form) {
  return ReorderInPlace</*kPacks=*/false>(
      static_cast<std::byte*>(weight.start.get()), type, form);
}

}  // namespace benday::cpu
