// What a model is trained to minimise.

#ifndef BENDAY_FRONTEND_LOSS_H_
#define BENDAY_FRONTEND_LOSS_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "core/base/status.h"
#include "core/ir/variable.h"
#include "core/model/model_builder.h"
#include "core/plugin/registry.h"

namespace benday {

// Scores each position against the next one's label. With it, a batch may leave
// out the inputs that decoders/decoder_inputs.h lists.
inline constexpr std::string_view kNextTokenLoss = "next_token";

// The mean loss between an output and an input of labels, as PyTorch has it.
// The two cross entropies work on logits, so they bypass the model's final
// activation, and they ignore label -100.
struct StockLoss {
  // "cross_entropy", "binary_cross_entropy", "mse", "l1" or "next_token".
  std::string name;

  // Of the classes, for "cross_entropy". By default the model and the labels
  // tell.
  std::optional<int64_t> axis;

  std::string labels = "labels";  // The input, which is added if need be.

  // An input with a weight for each row, for a weighted mean; or empty.
  std::string row_weights;

  // For the two cross entropies. The binary one weights only the yeses of each
  // score, as PyTorch's `pos_weight` does.
  std::vector<double> class_weights;
  double label_smoothing = 0;
};

// Extends a model, given the names of its outputs, and returns the name of a
// tensor with one element.
using LossFunction = std::function<absl::StatusOr<std::string>(
    ModelBuilder&, const std::vector<std::string>& outputs)>;

// In place of a loss, each batch brings a gradient for each output ("sens").
// The weights get the gradients of the sum of all products of an output's
// element and its gradient's. Nothing is averaged, not over parts either.
struct OutputGradients {
  // The input that holds it, by output. If this is empty, each float output
  // NAME gets the input "sens/NAME".
  std::map<std::string, std::string> inputs;
};

// A string names a tensor of the model or, if there is none, a stock loss.
using Loss =
    std::variant<std::string, StockLoss, LossFunction, OutputGradients>;

// The names of scalars in a model. All but the first may be empty.
struct LossTensors {
  std::vector<std::string> Counts() const;  // The others that there are.

  std::string loss;
  std::string count;  // Of the labels that it is a mean of, or their weight.

  // As the fields of Measurement.
  std::string correct;
  std::string judged;
  std::string found;
  std::string positives;
};

absl::StatusOr<LossTensors> AddStockLoss(ModelBuilder& builder,
                                         const StockLoss& loss,
                                         const std::string& output);

// For a loss that a function has built from the nodes from `first_node` on:
// adds what counts the right answers, if that can be told. It goes by a stock
// loss among those nodes, or else by `output` and the input "labels".
LossTensors AddMeasures(ModelBuilder& builder, const std::string& loss,
                        size_t first_node, const std::string& output);

// Returns the name of the sum. `outputs` are the default ones, for which it
// completes `gradients`.
absl::StatusOr<std::string> AddOutputGradients(
    ModelBuilder& builder, OutputGradients& gradients,
    const std::vector<std::string>& outputs);

// Makes the stock loss or the measure that gives `tensor` ignore what kRealRows
// marks as filler.
void IgnoreFiller(ModelGraph& graph, const std::string& tensor);

// The type of labels that the stock loss that gives `loss` takes with these
// other inputs.
absl::StatusOr<TensorType> InferLabelType(const Registry& registry, Model model,
                                          const std::string& loss,
                                          const TensorMap& inputs,
                                          const Variables& variables);

// The activation whose results `loss` takes logits for, or empty.
std::string_view ActivationFor(const Loss& loss);

bool PredictsTokens(const Loss& loss);

// Turns a string that names no tensor of `graph` into a StockLoss.
absl::StatusOr<Loss> ResolveLoss(const ModelGraph& graph, const Loss& loss);

}  // namespace benday

#endif  // BENDAY_FRONTEND_LOSS_H_
