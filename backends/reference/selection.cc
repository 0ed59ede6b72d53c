// Kernels that select as many things as the data has.

#include <algorithm>
#include <cstdint>

#include "backends/host/scratch.h"
#include "backends/reference/kernels.h"
#include "backends/reference/wide.h"
#include "ops/ordering/vocabulary.h"

namespace benday::reference {
namespace {

Kernel PrepareNonZero(const Node& node) {
  return {[dtype = node.input().dtype(),
           size = node.input().size()](const KernelArgs& args) {
    auto* offsets = args.out<int64_t>();
    int64_t count = 0;
    Block<double> block;
    for (int64_t first = 0; first < size; first += kBlockSize) {
      const int64_t length = std::min(kBlockSize, size - first);
      Load(dtype, args.inputs[0], first, length, block.data());
      for (int64_t i = 0; i < length; ++i) {
        if (block[i] != 0) offsets[count++] = first + i;
      }
    }
    std::fill(offsets + count, offsets + size, 0);
    *args.out<int64_t>(1) = count;
    return absl::OkStatus();
  }};
}

bool Overlaps(const float* one, const float* other, float limit) {
  float both = 1;
  float first = 1;
  float second = 1;
  for (const int axis : {0, 1}) {
    const auto [low, high] = std::minmax(one[axis], one[axis + 2]);
    const auto [from, to] = std::minmax(other[axis], other[axis + 2]);
    both *= std::max(std::min(high, to) - std::max(low, from), 0.0F);
    first *= high - low;
    second *= to - from;
  }
  return both > 0 && both / (first + second - both) > limit;
}

Kernel PrepareSuppress(const Node& node) {
  const int64_t classes = node.input(1).dim(1);
  const int64_t lists = node.input(1).dim(0) * classes;
  const int64_t boxes = node.input(1).dim(2);
  const int64_t most = node.attrs().GetInt("most");
  host::ScratchLayout layout;
  const auto candidates = layout.Add<int64_t>(boxes);
  const auto run = [=](const KernelArgs& args) {
    auto* row = args.out<int64_t>();
    for (int64_t list = 0; list < lists; ++list) {
      const float* corners = args.in<float>(0) + (list / classes * boxes * 4);
      const float* scores = args.in<float>(1) + (list * boxes);
      int64_t* const begin = candidates.In(args.scratch);
      int64_t* end = begin;
      for (int64_t box = 0; box < boxes; ++box) {
        if (scores[box] > *args.in<float>(3)) *end++ = box;
      }
      std::sort(begin, end, [&](int64_t i, int64_t j) {
        return scores[i] > scores[j] || (scores[i] == scores[j] && i < j);
      });
      int64_t* kept = begin;
      for (const int64_t* next = begin; next < end && kept < begin + most;
           ++next) {
        const auto hides = [&](int64_t better) {
          return Overlaps(corners + (4 * better), corners + (4 * *next),
                          *args.in<float>(2));
        };
        if (std::any_of(begin, kept, hides)) continue;
        *kept++ = *next;
        *row++ = list / classes;
        *row++ = list % classes;
        *row++ = *next;
      }
    }
    *args.out<int64_t>(1) = (row - args.out<int64_t>()) / 3;
    std::fill(row, args.out<int64_t>() + (3 * lists * most), 0);
    return absl::OkStatus();
  };
  return {run, layout.bytes()};
}

}  // namespace

void AddSelectionKernels(Registry& registry) {
  AddKernel(registry, op::kNonZero, PrepareNonZero);
  AddKernel(registry, op::kSuppress, PrepareSuppress);
}

}  // namespace benday::reference
