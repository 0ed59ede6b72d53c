#include "frontend/rows/summed_loss.h"

#include <algorithm>
#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "frontend/rows/parts.h"
#include "ops/losses/vocabulary.h"

namespace benday {
namespace {

using Form = RowSum::Form;

class Rewriter {
 public:
  Rewriter(ModelGraph& graph, const LossForm& form, SummedFor purpose)
      : graph_(graph), form_(form), purpose_(purpose) {}

  std::vector<std::string> Run() && {
    graph_.inputs.push_back({kPartCount, DType::kF64});
    for (ModelNode& node : std::exchange(graph_.nodes, {})) {
      const std::string output = node.outputs.empty() ? "" : node.outputs[0];
      if (const auto sum = form_.sums.find(output); sum != form_.sums.end()) {
        ReplaceSum(std::move(node), sum->second);
      } else if (form_.factored.contains(output)) {
        Rename(node.inputs[form_.factored.at(output)], output);
      } else {
        if (form_.after_sums.contains(output)) ReadWholeCounts(node);
        graph_.nodes.push_back(node);
        AddWholeCount(std::move(node), output);
      }
    }
    return std::move(totals_);
  }

 private:
  std::string NewName() { return absl::StrCat("benday/sum/", ++names_); }

  std::string Add(ModelNode node) {
    if (node.outputs.empty()) node.outputs.emplace_back();
    node.outputs[0] = NewName();
    return graph_.nodes.emplace_back(std::move(node)).outputs[0];
  }

  std::string OnnxOp(std::string op_type, std::vector<std::string> inputs) {
    return Add({std::move(op_type), std::move(inputs)});
  }

  std::string LossOp(std::string op_type, std::vector<std::string> inputs,
                     Attributes attrs = {}) {
    return Add({.op_type = std::move(op_type),
                .inputs = std::move(inputs),
                .attrs = std::move(attrs),
                .domain = loss_op::kDomain});
  }

  void Rename(const std::string& from, const std::string& to) {
    graph_.nodes.push_back({"Identity", {from}, {to}});
  }

  std::string Whole(const std::string& sum, bool learned) {
    const bool has_slope = learned && purpose_ == SummedFor::kTraining;
    if (has_slope && form_.linear) {
      return LossOp(loss_op::kWhole, {sum, kPartCount});
    }
    totals_.push_back(sum);
    graph_.inputs.push_back({TotalInputName(sum), DType::kF64});
    return LossOp(loss_op::kWhole, {sum, kPartCount, TotalInputName(sum)},
                  {{"slope", int64_t{has_slope}}});
  }

  // The network goes on reading a part's own number of rows.
  void AddWholeCount(ModelNode node, const std::string& output) {
    if (form_.row_counts.contains(output)) {
      whole_counts_[output] =
          Whole(LossOp(loss_op::kRealShare, {output, kRealRows}), false);
    } else if (form_.from_row_counts.contains(output)) {
      ReadWholeCounts(node);
      whole_counts_[output] = Add(std::move(node));
    }
  }

  std::string WholeName(const std::string& tensor) const {
    const auto found = whole_counts_.find(tensor);
    return found == whole_counts_.end() ? tensor : found->second;
  }

  void ReadWholeCounts(ModelNode& node) const {
    for (std::string& input : node.inputs) input = WholeName(input);
  }

  std::string WithoutFiller(const std::string& terms, const RowSum& sum) {
    return LossOp(loss_op::kWithoutFiller, {terms, kRealRows},
                  {{"axis", sum.axis}, {"step", sum.step}});
  }

  // `node` again, with `terms` for its rows.
  std::string Over(ModelNode node, const std::string& terms,
                   const RowSum& sum) {
    node.inputs[sum.input] = WithoutFiller(terms, sum);
    return Add(std::move(node));
  }

  std::string SumOfAll(const std::string& terms, const RowSum& sum) {
    return Add({.op_type = "ReduceSum",
                .inputs = {WithoutFiller(terms, sum)},
                .attrs = {{"keepdims", int64_t{0}}}});
  }

  std::string Mean(const std::string& total, const std::string& count,
                   const std::string& like, const RowSum& sum) {
    return LossOp(loss_op::kMean,
                  {Whole(total, sum.learned), Whole(count, false), like},
                  {{"at_least_one", int64_t{sum.form == Form::kStock}}});
  }

  std::string Total(const std::string& own, const RowSum& sum) {
    if (!sum.per_part) return Whole(own, sum.learned);
    const std::string real_parts =
        LossOp(loss_op::kRealShare, {LossOp(loss_op::kOnes, {own}), kRealRows});
    return Mean(own, real_parts, own, sum);
  }

  void ReplaceSum(ModelNode node, const RowSum& sum) {
    const std::string output = node.outputs[0];
    std::string whole = WholeOf(std::move(node), sum);
    for (const Factor& factor : sum.factors) {
      whole = OnnxOp(factor.divides ? "Div" : "Mul",
                     {whole, LossOp(loss_op::kInTypeOf,
                                    {WholeName(factor.tensor), whole})});
    }
    Rename(whole, output);
  }

  std::string WholeOf(ModelNode node, const RowSum& sum) {
    if (node.name.empty()) node.name = node.outputs[0];  // For messages.
    const std::string terms = node.inputs[sum.input];
    switch (sum.form) {
      case Form::kSum:
        return Total(Over(node, terms, sum), sum);
      case Form::kRootOfSum:
        node.op_type = "ReduceSumSquare";
        return OnnxOp("Sqrt", {Whole(Over(node, terms, sum), sum.learned)});
      case Form::kMean:
        return MeanOfTerms(node, terms, sum);
      case Form::kMeanOfLabels:
      case Form::kSumOfLabels:
        return OfLabels(std::move(node), sum);
      case Form::kStock:
        return OfStockLoss(std::move(node), sum);
      case Form::kValueOfRow:
        return Total(Add(node), sum);
    }
    return "";
  }

  std::string MeanOfTerms(const ModelNode& node, const std::string& terms,
                          const RowSum& sum) {
    const std::string mean = Over(node, terms, sum);
    const std::string ones = LossOp(loss_op::kOnes, {mean});
    const std::string count =
        LossOp(loss_op::kRealShare,
               {LossOp(loss_op::kSumOfMean, {ones, terms}), kRealRows});
    return Mean(LossOp(loss_op::kSumOfMean, {mean, terms}), count, mean, sum);
  }

  std::string OfLabels(ModelNode node, const RowSum& sum) {
    const bool is_onnx = node.domain.empty();
    Attributes counting;
    if (const Attribute* ignored =
            node.attrs.Find(is_onnx ? "ignore_index" : "ignoreIndex")) {
      counting.Set("ignore_index", *ignored);
    }
    const std::vector<std::string> labels(node.inputs.begin() + 1,
                                          node.inputs.end());
    node.attrs.Set("reduction", is_onnx ? "none" : "None");
    const std::string total = SumOfAll(Add(std::move(node)), sum);
    if (sum.form == Form::kSumOfLabels) return Total(total, sum);
    const std::string weights =
        LossOp(loss_op::kLabelWeights, labels, counting);
    return Mean(total, SumOfAll(weights, sum), total, sum);
  }

  std::string OfStockLoss(ModelNode node, const RowSum& sum) {
    if (node.inputs.size() <= loss_op::kRealRowsInput)
      node.inputs.emplace_back();
    node.inputs[loss_op::kRealRowsInput] = kRealRows;
    const std::string count = node.outputs[1];
    const std::string mean = Add(std::move(node));
    return Mean(LossOp(loss_op::kSumOfCounted, {mean, count}), count, mean,
                sum);
  }

  ModelGraph& graph_;
  const LossForm& form_;
  const SummedFor purpose_;
  int names_ = 0;
  std::vector<std::string> totals_;
  std::map<std::string, std::string> whole_counts_;
};

}  // namespace

std::string TotalInputName(const std::string& sum) {
  return absl::StrCat("benday/total of ", sum);
}

TensorType TotalType(int64_t elements) {
  return {DType::kF64, elements == 1 ? Shape() : Shape{elements}};
}

absl::Status AddToTotals(const TensorMap& sums, int64_t parts,
                         TensorMap& totals) {
  for (const auto& [name, sum] : sums) {
    const int64_t size = sum.size() / std::max<int64_t>(parts, 1);
    Tensor& total = totals[TotalInputName(name)];
    if (!total.has_data()) {
      ABSL_ASSIGN_OR_RETURN(total, Tensor::Zeros(TotalType(size)));
    }
    for (int64_t i = 0; i < parts * size; ++i) {
      total.mutable_values<double>()[i % size] += sum.DoubleAt(i);
    }
  }
  return absl::OkStatus();
}

std::vector<std::string> SumLossOverParts(Model& model, const LossForm& form,
                                          SummedFor purpose) {
  model.opsets.emplace(loss_op::kDomain, 1);
  return Rewriter(model.graph, form, purpose).Run();
}

}  // namespace benday
