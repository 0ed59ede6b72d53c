// Views of f32 matrices, and descriptions of their products.

#ifndef BENDAY_BACKENDS_CPU_SIMD_MATRIX_H_
#define BENDAY_BACKENDS_CPU_SIMD_MATRIX_H_

#include <algorithm>
#include <array>
#include <cstdint>

namespace benday::cpu {

inline constexpr int64_t kLineFloats = 16;  // In a line of the cache.

// Rows as they lie in memory.
struct Area {
  // The rows that make up some of `count` equal shares.
  Area Shares(int64_t begin, int64_t end, int64_t count) const {
    const int64_t first = rows * begin / count;
    return {data + first * stride, stride, rows * end / count - first, columns};
  }

  // At most `count` rows, from `first` on.
  Area Rows(int64_t first, int64_t count) const {
    first = std::min(first, rows);
    return {data + first * stride, stride, std::min(count, rows - first),
            columns};
  }

  const float* data = nullptr;
  int64_t stride = 0;
  int64_t rows = 0;
  int64_t columns = 0;
};

// Its stored rows are `stride` floats apart. Rows and columns are counted
// after any transpose.
struct Matrix {
  Matrix From(int64_t row, int64_t column) const {
    if (data == nullptr) return *this;
    const int64_t offset = transposed ? column * stride + Floats(row)
                                      : row * stride + Floats(column);
    return {data + offset, stride, transposed, paired};
  }

  Matrix Transposed() const { return {data, stride, !transposed, paired}; }

  Area First(int64_t rows, int64_t columns) const {
    if (data == nullptr) return {};
    return {data, stride, transposed ? columns : rows,
            Floats(transposed ? rows : columns)};
  }

  // That hold so many elements of a stored row.
  int64_t Floats(int64_t elements) const {
    return paired ? elements >> 1 : elements;
  }

  const float* data = nullptr;
  int64_t stride = 0;
  bool transposed = false;

  // Each float holds two elements of bfloat16. Such a matrix is cut at even
  // places only.
  bool paired = false;
};

// A few more terms of each sum, whose factors lie elsewhere and are ready to be
// multiplied. It is cut between panels only.
struct Branch {
  Branch From(int64_t row, int64_t column) const {
    return {a + row * steps, panels + column * steps, steps};
  }

  const float* a = nullptr;  // Rows of `steps` floats.
  const float* panels = nullptr;
  int64_t steps = 0;
};

// What a product may leave out, as under a causal mask. Row i of c is wanted
// only before column i + end_column, and row i of a is zero but for the terms
// from i + first_term to before i + end_term.
struct Staircase {
  static constexpr int64_t kFar = int64_t{1} << 60;

  Staircase From(int64_t row, int64_t term, int64_t column) const {
    return {end_column + row - column, first_term + row - term,
            end_term + row - term};
  }

  int64_t end_column = kFar;
  int64_t first_term = -kFar;
  int64_t end_term = kFar;
};

// c[m,n] = (scale * (a[m,k] b[k,n] + branch) + bias + addend) * factor
struct Product {
  // The product that gives c from a row and column on.
  Product From(int64_t row, int64_t column) const {
    return {.m = m - row,
            .k = k,
            .n = n - column,
            .a = a.From(row, 0),
            .b = b.From(0, column),
            .c = c != nullptr ? c + row * c_stride + column : nullptr,
            .c_stride = c_stride,
            .narrow =
                narrow != nullptr ? narrow + row * c_stride + column : nullptr,
            .scale = scale,
            .bias = bias != nullptr ? bias + column : nullptr,
            .addend = addend.From(row, column),
            .factor = factor.From(row, column),
            .branch = branch.From(row, column),
            .staircase = staircase.From(row, 0, column)};
  }

  // With at most `count` of the terms, from `first` on.
  Product WithTerms(int64_t first, int64_t count) const {
    Product part = *this;
    part.k = std::min(count, k - first);
    part.a = a.From(0, first);
    part.b = b.From(first, 0);
    part.staircase = staircase.From(0, first, 0);
    return part;
  }

  // Makes it add to what an earlier part of its terms left in c.
  void AddToC() {
    bias = nullptr;
    addend = {c, c_stride};
    branch = {};
  }

  int64_t m = 0;
  int64_t k = 0;
  int64_t n = 0;
  Matrix a;
  Matrix b;
  float* c = nullptr;
  int64_t c_stride = 0;

  // If the routines have pairs, this may take c in bfloat16, at the same
  // positions. A product of one pass then needs no c.
  uint16_t* narrow = nullptr;

  float scale = 1;
  const float* bias = nullptr;  // One row, or null.
  Matrix addend;                // Not transposed. May be c, or absent.
  Matrix factor;                // Likewise.
  Branch branch;
  Staircase staircase;
};

// Memory that is needed next, in pieces. A product fetches them at an even pace
// while it computes, since a burst would stall its own loads.
class Prefetches {
 public:
  static constexpr int64_t kPieceFloats = 64;

  Prefetches() {}  // NOLINT(*-use-equals-default): leaves the pieces unset.

  // What does not fit is left to be fetched on demand.
  void Add(const Area& area) {
    int64_t count = count_;
    const int64_t per_row = (area.columns + kPieceFloats - 1) / kPieceFloats;
    const float* row = area.data;
    for (int64_t i = 0; i < area.rows && count + per_row <= kCapacity; ++i) {
      for (int64_t j = 0; j < per_row; ++j) {
        pieces_[count++] = row + j * kPieceFloats;
      }
      row += area.stride;
    }
    count_ = count;
  }

  int64_t count() const { return count_; }

  const float* const* pieces() const { return pieces_.data(); }

  // Each strip first fetches the next strip of a, which has a line for each of
  // its rows in each kLineFloats terms. Listing those as pieces would cost too
  // much.
  struct Strips {
    const float* second = nullptr;
    const float* after_last = nullptr;  // Or null.
    int64_t strip_step = 0;
    int64_t row_step = 0;
    int64_t line_step = 0;
  };
  Strips strips;

  // Whether each tile claims the lines of its results as it starts.
  bool claims = false;

 private:
  static constexpr int64_t kCapacity = 2048;

  int64_t count_ = 0;
  std::array<const float*, kCapacity> pieces_;
};

// Consecutive elements, in rows that the strips of a product can share out.
inline Area Stretch(const float* data, int64_t begin, int64_t end) {
  constexpr int64_t kRow = Prefetches::kPieceFloats;
  if (begin >= end) return {};
  return {data + begin, kRow, (end - begin + kRow - 1) / kRow, kRow};
}

}  // namespace benday::cpu

#endif  // BENDAY_BACKENDS_CPU_SIMD_MATRIX_H_
