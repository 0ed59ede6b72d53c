#include "core/testing/op_check.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/ir/builder.h"
#include "core/ir/rewrite.h"
#include "core/testing/test_program.h"
#include "core/testing/testing.h"

namespace benday {
namespace {

enum class Form : uint8_t {
  kDecomposed,
  kPlain,
  kInPlace,  // Between copies, so that the planner may overwrite its inputs.
};

// One way to run the op.
struct Trial {
  std::string device;
  DType dtype;
  Form form = Form::kPlain;

  std::string Describe() const {
    return absl::StrCat(form == Form::kInPlace ? "in place " : "", "on ",
                        device, " in ", DTypeName(dtype));
  }
  RunOptions Options() const {
    return {.device = device, .required_passes_only = form != Form::kPlain};
  }
};

// The most exact come first.
std::vector<Trial> AllTrials() {
  std::vector<std::string> devices = {"reference"};
  for (const Registry::Entry& entry : TestRegistry().Entries()) {
    if (entry.kind == "backend" && entry.name != devices[0]) {
      devices.push_back(entry.name);
    }
  }
  std::vector<Trial> trials;
  for (const DType dtype : {DType::kF64, DType::kF32}) {
    for (const std::string& device : devices) trials.push_back({device, dtype});
  }
  return trials;
}

std::string InputName(size_t index) { return absl::StrCat("input ", index); }

class OpChecker {
 public:
  OpChecker(const OpDef& def, const std::vector<OpInput>& inputs,
            const Attributes& attrs, const OpCheckOptions& options)
      : def_(def), attrs_(attrs), options_(options) {
    for (const OpInput& input : inputs) {
      // From f32, so that both types hold the same numbers.
      inputs_.push_back(input.is_given
                            ? input.tensor
                            : RandomTensor({DType::kF32, input.shape},
                                           inputs_.size() + 1, options.low,
                                           options.high));
    }
  }

  absl::Status Run() {
    ABSL_RETURN_IF_ERROR(FindExpectations());
    for (Trial trial : AllTrials()) {
      if (!CanRun(trial).ok()) continue;
      for (const Form form : {Form::kPlain, Form::kInPlace}) {
        trial.form = form;
        ABSL_RETURN_IF_ERROR(InContext(trial.Describe(), Compare(trial)));
      }
    }
    return CheckKernelsRan();
  }

 private:
  TensorMap Inputs(DType dtype) const {
    TensorMap inputs;
    for (const Tensor& input : inputs_) {
      inputs.emplace(InputName(inputs.size()),
                     IsFloat(input.dtype()) ? *input.Cast(dtype) : input);
    }
    return inputs;
  }

  absl::StatusOr<std::unique_ptr<Graph>> Build(const Trial& trial) const {
    auto graph = std::make_unique<Graph>();
    Builder b(TestRegistry(), *graph);
    const auto through = [&](Value value) {
      return trial.form == Form::kInPlace ? b.Emit("copy", value) : value;
    };
    const TensorMap inputs = Inputs(trial.dtype);
    Values operands;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const std::string name = InputName(i);
      operands.push_back(
          through(graph->AddParameter(name, inputs.at(name).type())));
    }
    for (Value output : b.EmitAll(def_.key, operands, attrs_)) {
      if (const Value result = output ? through(output) : output) {
        graph->AddResult({result});
      }
    }
    ABSL_RETURN_IF_ERROR(b.status());
    if (trial.form == Form::kDecomposed) {
      ABSL_RETURN_IF_ERROR(
          Decompose(TestRegistry(), *graph, [](const Node& node) {
            return node.def().decompose != nullptr;
          }).status());
    }
    return graph;
  }

  // An op need not take both types, nor a backend have a kernel for it.
  absl::Status CanRun(const Trial& trial) const {
    ABSL_ASSIGN_OR_RETURN(auto graph, Build(trial));
    const absl::Status status =
        TestProgram().Compile(std::move(graph), trial.Options());
    return absl::IsUnimplemented(status) ? status : absl::OkStatus();
  }

  absl::StatusOr<std::vector<Tensor>> Outputs(const Trial& trial) const {
    ABSL_ASSIGN_OR_RETURN(auto graph, Build(trial));
    TestProgram program;
    ABSL_RETURN_IF_ERROR(program.Compile(std::move(graph), trial.Options()));
    return program.Run(Inputs(trial.dtype));
  }

  absl::Status FindExpectations() {
    absl::Status obstacle;
    for (Trial trial : AllTrials()) {
      trial.form = Form::kDecomposed;
      obstacle = CanRun(trial);
      if (obstacle.ok()) return InContext(trial.Describe(), Expect(trial));
    }
    return InContext("no backend among the test's dependencies runs it",
                     obstacle);
  }

  absl::Status Expect(const Trial& oracle) {
    ABSL_ASSIGN_OR_RETURN(outputs_, Outputs(oracle));
    for (const Tensor& output : outputs_) {
      if (std::ranges::any_of(output.ToDoubles(),
                              [](double x) { return std::isnan(x); })) {
        return Invalid("it gives NaN; choose inputs for which it is defined");
      }
    }
    if (!options_.differentiable) return absl::OkStatus();
    gradient_tolerance_ =
        std::max(options_.tolerance, oracle.dtype == DType::kF64 ? 0 : 1e-2);
    ABSL_ASSIGN_OR_RETURN(auto graph, Build(oracle));
    ABSL_RETURN_IF_ERROR(Project(*graph, oracle.dtype));
    ABSL_ASSIGN_OR_RETURN(
        gradients_, CentralDifferences(std::move(graph), oracle.dtype,
                                       Inputs(oracle.dtype), oracle.device));
    return absl::OkStatus();
  }

  static absl::Status Near(std::string_view what, const Tensor& actual,
                           const Tensor& expected, double tolerance) {
    const auto near = IsNear(actual, *expected.Cast(actual.dtype()), tolerance);
    return near ? absl::OkStatus() : Invalid(what, ": ", near.message());
  }

  absl::Status Compare(const Trial& trial) {
    ABSL_ASSIGN_OR_RETURN(const auto outputs, Outputs(trial));
    for (size_t i = 0; i < outputs.size(); ++i) {
      ABSL_RETURN_IF_ERROR(Near(absl::StrCat("output ", i), outputs[i],
                                outputs_.at(i), options_.tolerance));
    }
    ABSL_ASSIGN_OR_RETURN(auto graph, Build(trial));
    NoteKernels(trial.device, *graph);
    if (gradients_.empty()) return absl::OkStatus();
    ABSL_RETURN_IF_ERROR(Project(*graph, trial.dtype));
    ABSL_ASSIGN_OR_RETURN(const TensorMap gradients,
                          Differentiate(std::move(graph), trial.dtype,
                                        Inputs(trial.dtype), trial.Options()));
    for (const auto& [name, gradient] : gradients) {
      ABSL_RETURN_IF_ERROR(Near(absl::StrCat("the gradient by ", name),
                                gradient, gradients_.at(name),
                                gradient_tolerance_));
    }
    return absl::OkStatus();
  }

  void NoteKernels(const std::string& device, const Graph& graph) {
    const KernelDef* kernel = TestRegistry().FindKernel(device, def_.key);
    for (const Node* node : graph.nodes()) {
      if (kernel != nullptr && node->is(def_.key) &&
          (!kernel->supports || kernel->supports(*node))) {
        reached_.insert(device);
      }
    }
  }

  absl::Status CheckKernelsRan() const {
    for (const Registry::Entry& entry : TestRegistry().Entries()) {
      const std::string device = entry.name.substr(0, entry.name.find('/'));
      if (entry.kind != "kernel" || reached_.contains(device) ||
          entry.name != absl::StrCat(device, "/", def_.key)) {
        continue;
      }
      return Invalid("its kernel for '", device, "' never ran: ",
                     TestRegistry().GetBackend(device).ok()
                         ? "it does not support these inputs"
                         : "add that backend to the test's dependencies");
    }
    return absl::OkStatus();
  }

  const OpDef& def_;
  const Attributes& attrs_;
  const OpCheckOptions& options_;
  std::vector<Tensor> inputs_;

  std::vector<Tensor> outputs_;  // As expected.
  TensorMap gradients_;
  double gradient_tolerance_ = 0;
  std::set<std::string> reached_;  // The backends whose own kernel has run.
};

}  // namespace

testing::AssertionResult OpIsConsistent(std::string_view op,
                                        const std::vector<OpInput>& inputs,
                                        const Attributes& attrs,
                                        const OpCheckOptions& options) {
  const OpDef* def = TestRegistry().FindOp(op);
  return IsOk(InContext(
      op, def != nullptr
              ? OpChecker(*def, inputs, attrs, options).Run()
              : Invalid("no plugin among the test's dependencies defines it")));
}

}  // namespace benday
