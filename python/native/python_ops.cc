// Registers ops whose decompositions are Python functions.

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "core/ir/builder.h"
#include "python/native/attributes.h"
#include "python/native/bindings.h"

namespace benday::python {
namespace {

constexpr int kMaxInputs = 64;

// The attribute as the kind that the op declares, where Python's is only
// looser.
Attribute AsKind(Attribute value, std::optional<AttributeKind> kind) {
  const auto* number = std::get_if<int64_t>(&value);
  if (number != nullptr && kind == AttributeKind::kFloat)
    return static_cast<double>(*number);
  const auto* numbers = std::get_if<Ints>(&value);
  if (numbers != nullptr && kind == AttributeKind::kFloats) {
    return std::vector<double>(numbers->begin(), numbers->end());
  }
  return value;
}

// One call of such a function. Python knows values by their positions, and may
// keep this after the call.
class Expansion {
 public:
  Expansion(Builder& builder, const Node& node)
      : builder_(&builder),
        node_index_(node.attrs().GetInt(kNodeIndexAttribute)) {}

  void Close() { builder_ = nullptr; }

  // The position, the type and the shape; or None for a null value.
  nb::object Show(Value value) {
    if (!value) return nb::none();
    values_.push_back(value);
    return nb::make_tuple(values_.size() - 1,
                          ToText(LongDTypeName(value.dtype())), value.shape());
  }

  nb::list ShowAll(const Values& values) {
    nb::list shown;
    for (const Value value : values) shown.append(Show(value));
    return shown;
  }

  Values Find(const std::vector<std::optional<size_t>>& positions) const {
    Values values;
    for (const auto& position : positions)
      values.push_back(position ? values_.at(*position) : Value());
    return values;
  }

  nb::object Constant(nb::handle array, const std::string& dtype) {
    Tensor tensor = ToTensor("a constant", array);
    if (const std::optional<DType> to = DTypeFromLongName(dtype))
      tensor = Check(tensor.Cast(*to));
    const Value constant = Open().Constant(tensor);
    Check(builder_->status());
    return Show(constant);
  }

  nb::list Emit(const std::string& key,
                const std::vector<std::optional<size_t>>& inputs,
                const nb::dict& attributes, int64_t opset,
                int64_t output_count) {
    const OpDef* def = Open().registry().FindOp(key);
    Attributes attrs;
    for (const auto& [text, value] : attributes) {
      const auto name = nb::cast<std::string>(text);
      const auto kind =
          def != nullptr ? DeclaredKind(*def, name) : std::nullopt;
      attrs.Set(name, kind == AttributeKind::kTensor
                          ? ToTensor(name, value)
                          : AsKind(ToAttribute(name, value), kind));
    }
    // Random ops draw by this index, so each needs its own.
    constexpr int kSpareBitsFrom = 48;
    attrs.Set(kNodeIndexAttribute, node_index_ ^ (++emitted_ << kSpareBitsFrom))
        .Set(kOpsetAttribute, opset)
        .Set(kOutputCountAttribute, output_count);
    const Values outputs =
        builder_->EmitAll(key, Find(inputs), std::move(attrs));
    Check(builder_->status());
    return ShowAll(outputs);
  }

 private:
  Builder& Open() const {
    if (builder_ == nullptr)
      Check(Invalid("a builder works only inside its op's function"));
    return *builder_;
  }

  Builder* builder_;
  int64_t node_index_;
  int64_t emitted_ = 0;
  Values values_;
};

nb::dict OwnAttributes(const Node& node) {
  Attributes attrs = node.attrs();
  for (const char* added :
       {kOpsetAttribute, kOutputCountAttribute, kNodeIndexAttribute})
    attrs.Erase(added);
  nb::dict plain = ToPlain(attrs);
  for (const auto& [name, value] : attrs) {
    if (const auto* tensor = std::get_if<Tensor>(&value)) {
      plain[ToText(name)] = ToArray(Check(tensor->Clone()));
    } else if (KindOf(value) == AttributeKind::kGraph) {
      Check(
          Unsupported("an op in Python cannot take the subgraph '", name, "'"));
    }
  }
  return plain;
}

Values Decompose(nb::handle function, Builder& builder, const Node& node) {
  Values outputs;
  const absl::Status status = Callbacks().Call([&] {
    const nb::object handle = nb::cast(Expansion(builder, node));
    Expansion& expansion = *nb::inst_ptr<Expansion>(handle);
    const absl::Cleanup close = [&] { expansion.Close(); };
    outputs =
        expansion.Find(nb::cast<std::vector<std::optional<size_t>>>(function(
            handle, expansion.ShowAll(node.inputs()), OwnAttributes(node))));
    return absl::OkStatus();
  });
  if (status.ok()) return outputs;
  // Anything but an interruption is a fault of the node or of the function.
  return builder.FailWith(
      status.message() == kInterrupted ? status : Invalid(status.message()));
}

void AddOp(const std::string& key, const std::vector<int>& weights,
           nb::handle function) {
  OpDef def = {.key = key,
               .inputs = {0, kMaxInputs},
               .attributes = "*",
               .decompose = [function](Builder& builder, const Node& node) {
                 return Decompose(function, builder, node);
               }};
  std::vector<InputRole>& roles =
      def.roles.emplace(kMaxInputs, InputRole::kData);
  for (const int input : weights) roles.at(input) = InputRole::kWeight;
  Check(Plugins().AddPlugin(
      "python", [&](Registry& registry) { registry.AddOp(std::move(def)); }));
  function.inc_ref();  // The registry keeps it for good.
}

}  // namespace

void BindPythonOps(nb::module_& module) {
  module.attr("MAX_OP_INPUTS") = kMaxInputs;
  module.def("add_op", AddOp);
  nb::class_<Expansion>(module, "Expansion")
      .def("constant", &Expansion::Constant)
      .def("emit", &Expansion::Emit);
}

}  // namespace benday::python
