#include "frontend/lora/branches.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <iterator>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "core/ir/op.h"
#include "core/model/model_builder.h"
#include "frontend/model_queries.h"
#include "frontend/weights/shared_weights.h"
#include "models/hub/weight_files.h"

namespace benday {
namespace {

using Id = std::string;  // The name of a tensor.
using Matrices = std::map<std::string, const LinearMatrix*>;  // By weight.

Matrices WithBranches(const std::vector<LinearMatrix>& matrices,
                      const Branches& branches) {
  Matrices chosen;
  for (const LinearMatrix& matrix : matrices) {
    for (const LinearLayer& layer : matrix.layers) {
      if (branches.contains(layer.name)) chosen[matrix.weight] = &matrix;
    }
  }
  return chosen;
}

// Has `replace` give the nodes for each product of those matrices. The graphs
// are read as they were, whatever has been replaced so far.
using Replace = std::function<std::vector<ModelNode>(
    ModelNode, const LinearProduct&, const LinearMatrix&)>;
void ReplaceProducts(ModelGraph& graph, const GraphScope* outer,
                     const Matrices& matrices, const Replace& replace) {
  const ModelGraph before = graph;
  const GraphScope scope(before, outer);
  ChangeSubgraphs(graph, [&](ModelGraph& inner) {
    ReplaceProducts(inner, &scope, matrices, replace);
  });
  std::vector<ModelNode> nodes;
  for (size_t i = 0; i < before.nodes.size(); ++i) {
    const std::optional<LinearProduct> product =
        scope.ProductOf(before.nodes[i]);
    if (product && matrices.contains(product->weight)) {
      std::ranges::move(replace(std::move(graph.nodes[i]), *product,
                                *matrices.at(product->weight)),
                        std::back_inserter(nodes));
    } else {
      nodes.push_back(std::move(graph.nodes[i]));
    }
  }
  graph.nodes = std::move(nodes);
}

class Names {
 public:
  explicit Names(const ModelGraph& graph) {
    for (const ModelNode* node : AllNodes(graph))
      taken_.insert(node->outputs.begin(), node->outputs.end());
    for (const Initializer& stored : graph.initializers)
      taken_.insert(stored.name);
    for (const ValueInfo& input : graph.inputs) taken_.insert(input.name);
  }

  Id Claim(const std::string& wanted) {
    Id name = wanted;
    while (!taken_.insert(name).second)
      name = absl::StrCat(wanted, "_", ++suffixes_[wanted]);
    return name;
  }

 private:
  std::set<Id> taken_;
  std::map<std::string, int> suffixes_;
};

class BranchWriter {
 public:
  BranchWriter(Model& model, const Branches& branches, double dropout,
               bool exports)
      : model_(model),
        names_(model.graph),
        branches_(branches),
        dropout_(dropout),
        exports_(exports) {}

  absl::Status Write(const Matrices& matrices) {
    for (const auto& [weight, matrix] : matrices) {
      for (const LinearLayer& layer : matrix->layers)
        ABSL_RETURN_IF_ERROR(Store(layer.name));
    }
    ReplaceProducts(model_.graph, nullptr, matrices,
                    std::bind_front(&BranchWriter::Adapted, this));
    return absl::OkStatus();
  }

 private:
  absl::Status Store(const std::string& layer) {
    const auto branch = branches_.find(layer);
    if (branch == branches_.end() || stored_.contains(layer))
      return absl::OkStatus();
    for (const auto& [suffix, tensor] :
         {std::pair(kDownSuffix, branch->second.down),
          std::pair(kUpSuffix, branch->second.up)}) {
      const Id wanted = exports_
                            ? absl::StrCat(layer, kExportedMark,
                                           suffix.substr(suffix.size() - 1))
                            : absl::StrCat(layer, suffix);
      const Id name = stored_[layer].emplace_back(names_.Claim(wanted));
      if (!exports_ && name != wanted)
        return Invalid("the model already has a tensor '", wanted, "'");
      model_.graph.initializers.push_back({name, tensor});
    }
    return absl::OkStatus();
  }

  Id Op(const char* type, std::vector<Id> inputs, Attributes attrs = {}) {
    const Id name = names_.Claim(absl::StrCat(prefix_, type));
    nodes_.push_back(
        {type, std::move(inputs), {name}, std::move(attrs), "", name});
    return nodes_.back().outputs[0];
  }
  Id Constant(const Tensor& value) {
    return Op("Constant", {}, {{"value", value}});
  }
  Id Number(double value) {
    return Constant(Tensor::Scalar(DType::kF32, value));
  }
  Id Cast(const Id& x, DType from, DType to) {
    return from == to ? x : Op("Cast", {x}, {{"to", OnnxCode(to)}});
  }
  Id Transpose(const Id& matrix) { return Op("Transpose", {matrix}); }
  Id OnGrid(const char* type, const Id& x, std::vector<Id> grid) {
    if (grid.empty()) return x;
    grid.insert(grid.begin(), x);
    return Op(type, std::move(grid));
  }

  // The scale goes on the narrow side.
  Id Narrowed(Id x, const std::string& layer, double gain) {
    if (dropout_ > 0) {
      constexpr int64_t kWithTrainingMode = 13;
      x = Op("Dropout",
             {x, Number(dropout_), Constant(Tensor::Scalar(DType::kBool, 1))},
             {{kOpsetAttribute, kWithTrainingMode}});
    }
    return Op("Mul", {Op("MatMul", {x, Transpose(stored_.at(layer)[0])}),
                      Number(branches_.at(layer).scale / gain)});
  }

  // What the branches add to all the matrix's outputs.
  Id Change(const Id& x, const LinearMatrix& matrix) {
    std::map<std::string, Id> narrow;
    for (const LinearLayer& layer : matrix.layers) {
      if (branches_.contains(layer.name))
        narrow[layer.name] = Narrowed(x, layer.name, 1);
    }
    std::vector<Id> parts;
    for (const LinearLayer& layer : matrix.layers) {
      if (narrow.contains(layer.name)) {
        parts.push_back(Op("MatMul", {narrow[layer.name],
                                      Transpose(stored_.at(layer.name)[1])}));
        continue;
      }
      const auto& [other, any] = *narrow.begin();
      const Id shape = Constant(
          Tensor::Of<int64_t>({2}, {branches_.at(other).rank(), layer.out}));
      parts.push_back(Op("MatMul", {any, Op("ConstantOfShape", {shape})}));
    }
    return parts.size() == 1 ? parts[0] : Op("Concat", parts, {{"axis", -1}});
  }

  std::vector<ModelNode> Adapted(ModelNode node, const LinearProduct& product,
                                 const LinearMatrix& matrix) {
    const std::string& first = matrix.layers[0].name;
    prefix_ = absl::StrCat("/", first, "/lora/");
    const Id x = Cast(OnGrid("DequantizeLinear", product.x, product.x_grid),
                      product.dtype, DType::kF32);
    const auto narrow = [&](const Id& wide) {
      return Cast(wide, DType::kF32, product.dtype);
    };
    if (product.is_inside) {  // The branch becomes further terms of its sums.
      const Id up = stored_.at(first)[1];
      node.inputs[0] = Op(
          "Concat", {node.inputs[0], narrow(Narrowed(x, first, product.gain))},
          {{"axis", -1}});
      node.inputs[1] =
          Op("Concat",
             {node.inputs[1],
              narrow(product.read_by_outputs ? up : Transpose(up))},
             {{"axis", int64_t{product.read_by_outputs}}});
      nodes_.push_back(std::move(node));
      return std::exchange(nodes_, {});
    }
    const Id base = names_.Claim(prefix_ + "base");
    const Id result = std::exchange(node.outputs[0], base);
    nodes_.push_back(std::move(node));
    const Id sum = Op("Add", {OnGrid("DequantizeLinear", base, product.y_grid),
                              narrow(Change(x, matrix))});
    OnGrid("QuantizeLinear", sum, product.y_grid);
    nodes_.back().outputs = {result};
    return std::exchange(nodes_, {});
  }

  Model& model_;
  Names names_;
  const Branches& branches_;
  double dropout_;
  bool exports_;
  std::map<std::string, std::vector<Id>> stored_;  // A and B, by layer.
  std::string prefix_;
  std::vector<ModelNode> nodes_;
};

class Merger {
 public:
  Merger(Model& model, const Branches& branches)
      : model_(model), names_(model.graph), branches_(branches) {}

  absl::Status Merge(const Matrices& matrices) {
    absl::Status status;
    ReplaceProducts(model_.graph, nullptr, matrices,
                    [&](ModelNode node, const LinearProduct& product,
                        const LinearMatrix& matrix) {
                      if (status.ok())
                        status = MergeInto(node, product, matrix);
                      return std::vector{std::move(node)};
                    });
    if (!copies_.empty()) RemoveUnused(model_.graph);
    return status;
  }

 private:
  absl::Status MergeInto(ModelNode& node, const LinearProduct& product,
                         const LinearMatrix& matrix) {
    ModelGraph& graph = model_.graph;
    Tensor& stored =
        std::ranges::find(graph.initializers, matrix.weight, &Initializer::name)
            ->tensor;
    if (!matrix.has_other_use) {
      if (!merged_.insert(matrix.weight).second) return absl::OkStatus();
      ABSL_ASSIGN_OR_RETURN(const Tensor merged,
                            Merged(stored, matrix, branches_, product.gain));
      ABSL_ASSIGN_OR_RETURN(
          stored, merged.Cast(model_.metadata.contains(hub::kWidensKey)
                                  ? DType::kF32
                                  : stored.dtype()));
      return absl::OkStatus();
    }
    Id& copy = copies_[{matrix.weight, product.read_by_outputs, product.dtype}];
    if (copy.empty()) {
      ABSL_ASSIGN_OR_RETURN(Tensor merged,
                            Merged(stored, matrix, branches_, product.gain));
      ABSL_ASSIGN_OR_RETURN(merged, product.read_by_outputs == matrix.by_outputs
                                        ? merged
                                        : Transposed(merged));
      ABSL_ASSIGN_OR_RETURN(merged, merged.Cast(product.dtype));
      copy = names_.Claim(matrix.layers[0].name + ".weight");
      graph.initializers.push_back({copy, std::move(merged)});
    }
    node.inputs[1] = copy;
    return absl::OkStatus();
  }

  Model& model_;
  Names names_;
  const Branches& branches_;
  std::set<std::string> merged_;
  std::map<std::tuple<std::string, bool, DType>, Id> copies_;
};

}  // namespace

absl::StatusOr<Tensor> Merged(const Tensor& stored, const LinearMatrix& matrix,
                              const Branches& branches, double gain) {
  ABSL_ASSIGN_OR_RETURN(Tensor merged, stored.dtype() == DType::kF32
                                           ? stored.Clone()
                                           : stored.Cast(DType::kF32));
  for (const LinearLayer& layer : matrix.layers) {
    const auto found = branches.find(layer.name);
    if (found == branches.end()) continue;
    const auto& [down, up, scale] = found->second;
    ABSL_ASSIGN_OR_RETURN(const Tensor left,
                          matrix.by_outputs ? up : Transposed(down));
    ABSL_ASSIGN_OR_RETURN(const Tensor right,
                          matrix.by_outputs ? down : Transposed(up));
    const int64_t rank = right.shape()[0];
    const int64_t columns = right.shape()[1];
    const int64_t stride = stored.shape()[1];
    float* corner = merged.mutable_values<float>().data() +
                    layer.first * (matrix.by_outputs ? stride : 1);
    std::vector<float> change(columns);
    for (int64_t row = 0; row < left.shape()[0]; ++row) {
      std::ranges::fill(change, 0);
      for (int64_t k = 0; k < rank; ++k) {
        const auto factor = static_cast<float>(
            left.values<float>()[row * rank + k] * scale / gain);
        const float* terms = right.values<float>().data() + k * columns;
        for (int64_t i = 0; i < columns; ++i) change[i] += factor * terms[i];
      }
      for (int64_t i = 0; i < columns; ++i)
        corner[row * stride + i] += change[i];
    }
  }
  return merged;
}

absl::Status AddBranches(Model& model,
                         const std::vector<LinearMatrix>& matrices,
                         const Branches& branches, double dropout) {
  return BranchWriter(model, branches, dropout, /*exports=*/false)
      .Write(WithBranches(matrices, branches));
}

absl::Status MergeBranches(Model& model,
                           const std::vector<LinearMatrix>& matrices,
                           const Branches& branches) {
  Matrices floats = WithBranches(matrices, branches);
  Matrices codes = floats;
  std::erase_if(floats,
                [](const auto& entry) { return !entry.second->is_float; });
  std::erase_if(codes,
                [](const auto& entry) { return entry.second->is_float; });
  ABSL_RETURN_IF_ERROR(Merger(model, branches).Merge(floats));
  return BranchWriter(model, branches, /*dropout=*/0, /*exports=*/true)
      .Write(codes);
}

}  // namespace benday
