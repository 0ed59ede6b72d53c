// The sizes of an attention node, and where its kernel finds each tensor.

#ifndef BENDAY_BACKENDS_CPU_KERNELS_ATTENTION_GEOMETRY_H_
#define BENDAY_BACKENDS_CPU_KERNELS_ATTENTION_GEOMETRY_H_

#include <cstdint>
#include <utility>

#include "backends/cpu/attention_ops.h"
#include "core/ir/graph.h"

namespace benday::cpu {

// Where a tensor of [B,tokens,H,width] lies among a node's inputs or outputs.
struct HeadPlace {
  int index;
  int64_t width;
  int64_t stride;  // From one token to the next.
  int64_t offset = 0;
  bool has_keys = false;  // Rather than queries.
  int64_t group = 1;      // So many heads share each of its own.
  bool paired = false;    // As an input, it is bf16.
};

struct AttentionGeometry {
  explicit AttentionGeometry(const Node& node)
      : packed(HasPackedParts(node)),
        is_gradient(IsAttentionGrad(node)),
        keeps(node.attrs().GetBool("keeps")),
        batches(node.input(0).dim(0)),
        queries(node.input(0).dim(1)),
        heads(node.input(0).dim(-2)),
        keys(node.input(packed ? 0 : 1).dim(1)),
        mask(MaskInput(node)),
        key(mask + 1),
        tokens_read(node.attrs().GetBool("reads") && !is_gradient
                        ? node.input(key + 1).size()
                        : 0),
        q(PartOf(node, 0)),
        k(PartOf(node, 1)),
        v(PartOf(node, 2)),
        dk(Unshared(k)),
        dv(Unshared(v)),
        y{is_gradient ? key + 1 : 0, v.width, heads * v.width} {}

  HeadPlace PartOf(const Node& node, int part) const {
    const int index = packed ? 0 : part;
    const int64_t width = node.input(index).dim(-1);
    const int64_t own = node.input(index).dim(-2);
    return {index,
            width,
            (packed ? 3 : 1) * own * width,
            packed ? part * own * width : 0,
            part > 0,
            heads / own,
            node.input(index).dtype() == DType::kBF16};
  }

  static HeadPlace Unshared(HeadPlace place) {
    place.stride *= std::exchange(place.group, 1);
    return place;
  }

  bool packed;
  bool is_gradient;
  bool keeps;
  int64_t batches;
  int64_t queries;
  int64_t heads;
  int64_t keys;
  int mask;  // Inputs.
  int key;
  int64_t tokens_read;  // In the input after the key, or 0 if all are read.

  HeadPlace q;  // Also of its gradient, among the outputs.
  HeadPlace k;
  HeadPlace v;
  HeadPlace dk;
  HeadPlace dv;
  HeadPlace y;  // The output, or the input that is its gradient.
};

}  // namespace benday::cpu

#endif  // BENDAY_BACKENDS_CPU_KERNELS_ATTENTION_GEOMETRY_H_
