// The text form of the IR, which docs/ir.md describes.
//
//   graph(x: f32[2,3], variable w: f32[3]) {
//     y = mul(x, w)
//     t = transpose(y) perm=[1,0]
//     halved = mul(w, f32[]{0.5})
//     return t as "out", halved into w
//   }

#ifndef BENDAY_CORE_IR_TEXT_H_
#define BENDAY_CORE_IR_TEXT_H_

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "core/base/status.h"
#include "core/ir/graph.h"

namespace benday {

class Registry;

struct PrintOptions {
  bool origins = true;

  // Larger constants print as {...}, which does not parse.
  int64_t max_constant_elements = 64;
};

std::string PrintGraph(const Graph& graph, const PrintOptions& options = {});

// Returns a verified graph, or an error with its line. Macros are expanded.
absl::StatusOr<std::unique_ptr<Graph>> ParseGraph(const Registry& registry,
                                                  std::string_view text);

}  // namespace benday

#endif  // BENDAY_CORE_IR_TEXT_H_
