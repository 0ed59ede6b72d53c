// Finds where a model multiplies an activation by a stored matrix.

#ifndef BENDAY_FRONTEND_LORA_LINEAR_PRODUCTS_H_
#define BENDAY_FRONTEND_LORA_LINEAR_PRODUCTS_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/dtype.h"
#include "core/model/model.h"

namespace benday {

struct LinearProduct {
  const ModelNode* node = nullptr;  // That reads the matrix.
  std::string weight;               // The initializer.
  int64_t in = 0;
  int64_t out = 0;
  bool is_float = false;              // Rather than codes.
  bool stored_by_outputs = false;     // As [out, in].
  bool read_by_outputs = false;       // Likewise, as the node reads it.
  std::vector<const ModelNode*> way;  // From the node back to the initializer.

  std::string x;
  DType dtype = DType::kF32;  // Of x and the result, as reals.
  double gain = 1;            // That the node multiplies the product by.

  // Whether the node goes on from the product in a way that is not linear.
  bool is_inside = false;

  // The scale and the zero point, if x and the result are codes.
  std::vector<std::string> x_grid;
  std::vector<std::string> y_grid;
};

// The tensors that the nodes of one graph see. It must not outlive that.
class GraphScope {
 public:
  explicit GraphScope(const ModelGraph& graph,
                      const GraphScope* outer = nullptr);

  const ModelNode* Producer(const std::string& tensor) const;
  const Tensor* Stored(const std::string& tensor) const;  // In the main graph.

  // The product whose result is the first output of `node`.
  std::optional<LinearProduct> ProductOf(const ModelNode& node) const;

  // The weights of the products that `tensor` is, but for a bias, a final
  // activation, a rearrangement or a loss.
  std::set<std::string> WeightsOfScores(std::string tensor) const;

 private:
  // Follows the node's matrix back to an initializer.
  std::optional<LinearProduct> Trace(const ModelNode& node, size_t input,
                                     bool by_outputs) const;
  std::optional<LinearProduct> OfFloats(const ModelNode& node) const;
  std::optional<LinearProduct> OfBlocks(const ModelNode& node) const;
  std::optional<LinearProduct> OfBytes(const ModelNode& node) const;
  bool IsConstant(std::string tensor) const;

  const GraphScope* outer_;
  std::map<std::string_view, const ModelNode*> producers_;
  std::map<std::string_view, const Tensor*> stored_;
};

}  // namespace benday

#endif  // BENDAY_FRONTEND_LORA_LINEAR_PRODUCTS_H_
