#include <algorithm>
#include <cstdint>
#include <cstring>
#include <limits>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "core/base/file.h"
#include "core/model/function_defaults.h"
#include "core/model/internal/external_data.h"
#include "core/model/internal/hoist_weights.h"
#include "core/model/internal/onnx_functions.h"
#include "core/model/internal/onnx_listed.h"
#include "core/model/internal/onnx_opsets.h"
#include "core/model/internal/onnx_structure.h"
#include "core/model/onnx_file.h"
#include "onnx/onnx_pb.h"

namespace benday {
namespace {

using onnx::AttributeProto;
using onnx::TensorProto;

constexpr int64_t kMaxProtoBytes = std::numeric_limits<int>::max();

std::string OnnxTypeName(int code) {
  return TensorProto::DataType_IsValid(code) ? TensorProto::DataType_Name(code)
                                             : absl::StrCat(code);
}

std::string LocationOf(const TensorProto& external) {
  std::string location;
  for (const auto& entry : external.external_data()) {
    if (entry.key() == "location") location = entry.value();
  }
  return location;
}

template <typename T, typename Repeated>
std::vector<T> ToVector(const Repeated& field) {
  return {field.begin(), field.end()};
}

// Each kind of value has a field of its own, and `type` says which is meant.
absl::Status CheckOneValue(const AttributeProto& proto) {
  if (!proto.ref_attr_name().empty()) {
    return Invalid("it refers to '", proto.ref_attr_name(),
                   "', but is not in a function that has such an attribute");
  }
  for (const auto& [type, is_set] :
       {std::pair(AttributeProto::INT, proto.i() != 0),
        {AttributeProto::FLOAT, proto.f() != 0},
        {AttributeProto::STRING, !proto.s().empty()},
        {AttributeProto::INTS, !proto.ints().empty()},
        {AttributeProto::FLOATS, !proto.floats().empty()},
        {AttributeProto::STRINGS, !proto.strings().empty()},
        {AttributeProto::TENSOR, proto.has_t()},
        {AttributeProto::GRAPH, proto.has_g()}}) {
    if (is_set && type != proto.type()) {
      return Invalid(
          "it has the type ", AttributeProto::AttributeType_Name(proto.type()),
          ", but a value of type ", AttributeProto::AttributeType_Name(type));
    }
  }
  return absl::OkStatus();
}

bool IsListed(const TensorProto& proto) {
  return proto.data_location() != TensorProto::EXTERNAL &&
         !proto.has_raw_data();
}

// PopART's builder marks its nodes. The marks go, since what is written from
// the model will be in ONNX's layout.
bool TakePopartMarks(onnx::GraphProto& graph) {
  bool found = false;
  for (onnx::NodeProto& node : *graph.mutable_node()) {
    auto& attributes = *node.mutable_attribute();
    for (int i = attributes.size(); i-- > 0;) {
      if (attributes[i].name() == "__debug_info_id") {
        attributes.DeleteSubrange(i, 1);
        found = true;
      } else if (attributes[i].has_g()) {
        found |= TakePopartMarks(*attributes[i].mutable_g());
      }
    }
  }
  return found;
}

absl::StatusOr<Tensor> ReadStrings(const TensorProto& proto,
                                   const TensorType& type) {
  if (proto.string_data_size() != type.size()) {
    return Invalid("it has ", proto.string_data_size(),
                   " strings, but its shape ", ShapeToString(type.shape),
                   " needs ", type.size());
  }
  return Tensor::OfStrings(type.shape,
                           ToVector<std::string>(proto.string_data()));
}

// Notes what `type` wraps around a tensor. False if it is anything else.
bool ReadContainer(const onnx::TypeProto& type, ValueInfo& info) {
  const onnx::TypeProto& value =
      type.has_optional_type() ? type.optional_type().elem_type() : type;
  const onnx::TypeProto& element =
      value.has_sequence_type() ? value.sequence_type().elem_type() : value;
  if (&element == &type) return false;
  info.contained_dtype = DTypeFromOnnx(element.tensor_type().elem_type());
  if (!info.contained_dtype) return false;
  info.is_optional = &value != &type;
  info.is_sequence = &element != &value;
  return true;
}

absl::StatusOr<ValueInfo> ReadValueInfo(onnx::ValueInfoProto& proto,
                                        bool is_input) {
  ValueInfo info = {.name = proto.name()};
  const onnx::TypeProto::Tensor& type = proto.type().tensor_type();
  info.dtype = DTypeFromOnnx(type.elem_type());
  if (info.dtype) {
    if (type.has_shape()) {
      info.shape.emplace();
      for (const auto& dim : type.shape().dim()) {
        const bool fixed = dim.has_dim_value() && dim.dim_value() >= 0;
        info.shape->push_back({fixed ? dim.dim_value() : -1, dim.dim_param()});
      }
    }
    proto.clear_type();
  } else if (is_input && type.elem_type() != TensorProto::UNDEFINED) {
    return Unsupported("input '", info.name, "' has the element type ",
                       OnnxTypeName(type.elem_type()),
                       ", which is not supported");
  } else if (!ReadContainer(proto.type(), info) && is_input &&
             !proto.type().has_tensor_type() &&
             proto.type().value_case() != onnx::TypeProto::VALUE_NOT_SET) {
    return Unsupported("input '", info.name,
                       "' is a map, a sparse tensor or a sequence of more than "
                       "tensors, which is not supported");
  }
  proto.clear_name();
  info.unread = proto.SerializeAsString();
  return info;
}

// Converts protos, and empties them as it goes, so that the weights are never
// in memory twice.
class Reader {
 public:
  Reader(std::optional<std::string> path, const ReadOnnxOptions& options)
      : external_(std::move(path), options) {}

  absl::StatusOr<Model> Read(onnx::ModelProto& proto) {
    if (!proto.has_graph() || proto.opset_import().empty()) {
      return Invalid("it has no ", proto.has_graph() ? "opset" : "graph",
                     ", so it is truncated or not an ONNX model");
    }
    ABSL_RETURN_IF_ERROR(CheckStructure(proto));
    ABSL_RETURN_IF_ERROR(ExpandFunctions(proto));
    opsets_ = ReadOpsets(proto.opset_import());
    Model model = {.ir_version = proto.ir_version(), .opsets = opsets_};
    for (const auto& entry : proto.metadata_props()) {
      model.metadata[entry.key()] = entry.value();
    }
    by_popart_ = TakePopartMarks(*proto.mutable_graph());
    if (model.metadata.erase(kExternalPlacesKey) > 0 || by_popart_) {
      external_.PreferWorkingDirectory();
    }
    ABSL_ASSIGN_OR_RETURN(model.graph,
                          ReadGraph(*proto.mutable_graph(), /*is_main=*/true));
    ABSL_RETURN_IF_ERROR(external_.CheckFilesAreOwn());
    ABSL_RETURN_IF_ERROR(SortAndCheck(model.graph));
    HoistWeights(model.graph);
    proto.clear_graph();
    proto.clear_opset_import();
    proto.clear_metadata_props();
    model.unread = proto.SerializeAsString();
    return model;
  }

 private:
  // Only the main graph's inputs come from a caller, and so must be tensors.
  absl::StatusOr<ModelGraph> ReadGraph(onnx::GraphProto& proto,
                                       bool is_main = false) {
    if (!proto.sparse_initializer().empty()) {
      return Unsupported("sparse initializers are not supported");
    }
    ModelGraph graph = {.name = proto.name()};
    const auto read_infos = [](auto& protos, std::vector<ValueInfo>& infos,
                               bool are_inputs) -> absl::Status {
      for (onnx::ValueInfoProto& info : protos) {
        ABSL_ASSIGN_OR_RETURN(infos.emplace_back(),
                              ReadValueInfo(info, are_inputs));
      }
      protos.Clear();
      return absl::OkStatus();
    };
    ABSL_RETURN_IF_ERROR(
        read_infos(*proto.mutable_input(), graph.inputs, is_main));
    ABSL_RETURN_IF_ERROR(
        read_infos(*proto.mutable_output(), graph.outputs, false));
    ABSL_RETURN_IF_ERROR(
        read_infos(*proto.mutable_value_info(), graph.value_infos, false));

    for (TensorProto& stored : *proto.mutable_initializer()) {
      place_.reset();
      absl::StatusOr<Tensor> tensor = ReadTensor(stored);
      ABSL_RETURN_IF_ERROR(InContext(
          absl::StrCat("initializer '", stored.name(), "'"), tensor.status()));
      TensorProto notes;
      if (stored.has_doc_string()) notes.set_doc_string(stored.doc_string());
      notes.mutable_metadata_props()->Swap(stored.mutable_metadata_props());
      graph.initializers.push_back({stored.name(), *std::move(tensor),
                                    notes.SerializeAsString(), IsListed(stored),
                                    place_});
      TensorProto().Swap(&stored);  // Clear() would keep the memory.
    }
    for (onnx::NodeProto& node : *proto.mutable_node()) {
      ABSL_ASSIGN_OR_RETURN(graph.nodes.emplace_back(), ReadNode(node));
    }
    proto.clear_name();
    proto.clear_initializer();
    proto.clear_node();
    graph.unread = proto.SerializeAsString();
    return graph;
  }

  absl::StatusOr<ModelNode> ReadNode(onnx::NodeProto& proto) {
    ModelNode node = {.op_type = proto.op_type(),
                      .inputs = ToVector<std::string>(proto.input()),
                      .outputs = ToVector<std::string>(proto.output()),
                      .domain = NormalDomain(proto.domain()),
                      .name = proto.name()};
    if (const auto opset = opsets_.find(node.domain); opset != opsets_.end()) {
      ABSL_RETURN_IF_ERROR(CheckOpsetExists(node.domain, opset->second));
    }
    onnx::NodeProto notes;
    for (AttributeProto& attribute : *proto.mutable_attribute()) {
      // Values bring their own types, so only an export needs this one.
      if (attribute.type() == AttributeProto::TYPE_PROTO) {
        *notes.add_attribute() = attribute;
        continue;
      }
      if (attribute.doc_string() == kIsFunctionDefault) {
        *proto.mutable_doc_string() += FunctionDefaultNote(attribute.name());
      }
      absl::StatusOr<Attribute> value = node.attrs.Has(attribute.name())
                                            ? Invalid("it is given twice")
                                            : ReadAttribute(attribute);
      if (!value.ok()) {
        return InContext(absl::StrCat(node.Describe(), ": attribute '",
                                      attribute.name(), "'"),
                         value.status());
      }
      node.attrs.Set(attribute.name(), *std::move(value));
      node.is_listed |= attribute.has_t() && IsListed(attribute.t());
    }
    if (proto.has_doc_string()) notes.set_doc_string(proto.doc_string());
    notes.mutable_metadata_props()->Swap(proto.mutable_metadata_props());
    node.unread = notes.SerializeAsString();
    onnx::NodeProto().Swap(&proto);
    return node;
  }

  absl::StatusOr<Attribute> ReadAttribute(AttributeProto& proto) {
    ABSL_RETURN_IF_ERROR(CheckOneValue(proto));
    switch (proto.type()) {
      case AttributeProto::INT:
        return Attribute(proto.i());
      case AttributeProto::FLOAT:
        return Attribute(double{proto.f()});
      case AttributeProto::STRING:
        return Attribute(proto.s());
      case AttributeProto::INTS:
        return Attribute(ToVector<int64_t>(proto.ints()));
      case AttributeProto::FLOATS:
        return Attribute(ToVector<double>(proto.floats()));
      case AttributeProto::STRINGS:
        return Attribute(ToVector<std::string>(proto.strings()));
      case AttributeProto::TENSOR: {
        ABSL_ASSIGN_OR_RETURN(Tensor tensor, ReadTensor(proto.t()));
        return Attribute(std::move(tensor));
      }
      case AttributeProto::GRAPH: {
        ABSL_ASSIGN_OR_RETURN(ModelGraph graph, ReadGraph(*proto.mutable_g()));
        return Attribute(std::make_shared<const ModelGraph>(std::move(graph)));
      }
      default:
        return Unsupported("attributes of type ",
                           AttributeProto::AttributeType_Name(proto.type()),
                           " are not supported");
    }
  }

  absl::StatusOr<Tensor> ReadTensor(const TensorProto& proto) {
    const std::optional<DType> dtype = DTypeFromOnnx(proto.data_type());
    if (!dtype) {
      return Unsupported("the element type ", OnnxTypeName(proto.data_type()),
                         " is not supported");
    }
    const TensorType type = {*dtype, ToVector<int64_t>(proto.dims())};
    ABSL_RETURN_IF_ERROR(type.Validate());
    if (dtype == DType::kString) return ReadStrings(proto, type);
    ABSL_ASSIGN_OR_RETURN(const Tensor packed,
                          ReadElements(proto, PackedType(type)));
    return packed.Unpacked(type);
  }

  absl::StatusOr<Tensor> ReadElements(const TensorProto& proto,
                                      TensorType type) {
    const DType dtype = type.dtype;
    const bool external = proto.data_location() == TensorProto::EXTERNAL;
    if (IsListed(proto)) return ReadListed(proto, type, by_popart_);
    // Through bytes, since any but 0 and 1 would not be valid as bool.
    if (dtype == DType::kBool) type.dtype = DType::kU8;
    Tensor tensor;
    if (external) {
      ABSL_ASSIGN_OR_RETURN(tensor, ReadExternal(proto, type));
    } else {
      ABSL_RETURN_IF_ERROR(CheckByteCount(std::ssize(proto.raw_data()), type));
      ABSL_ASSIGN_OR_RETURN(
          tensor, Tensor::Borrow(type, proto.raw_data().data()).Clone());
    }
    return tensor.Cast(dtype);
  }

  static absl::Status CheckByteCount(int64_t bytes, const TensorType& type) {
    if (bytes == type.bytes()) return absl::OkStatus();
    return Invalid("it has ", bytes, " bytes, but its shape ",
                   ShapeToString(type.shape), " needs ", type.bytes());
  }

  absl::StatusOr<Tensor> ReadExternal(const TensorProto& proto,
                                      const TensorType& type) {
    int64_t offset = 0;
    int64_t length = type.bytes();
    for (const auto& entry : proto.external_data()) {
      if (entry.key() != "offset" && entry.key() != "length") continue;
      int64_t& number = entry.key() == "offset" ? offset : length;
      if (!absl::SimpleAtoi(entry.value(), &number) || number < 0) {
        return Invalid("its external data has the ", entry.key(), " '",
                       entry.value(), "'");
      }
    }
    ABSL_RETURN_IF_ERROR(CheckByteCount(length, type));
    const std::string location = LocationOf(proto);
    if (external_.IsAtPlace(location)) place_ = {location, offset};
    return external_.Read(location, offset, type);
  }

  ExternalData external_;
  bool by_popart_ = false;
  std::optional<ExternalPlace> place_;  // Of the last tensor.
  Opsets opsets_;
};

// `start` and `partial` are the first bytes, and what was parsed of the rest.
absl::Status ParseError(int64_t size, std::string_view start,
                        const onnx::ModelProto& partial) {
  if (start.starts_with("version https://git-lfs")) {
    return Invalid("it is a Git LFS pointer; fetch it with 'git lfs pull'");
  }
  if (size > kMaxProtoBytes) {
    return Invalid("it is over 2 GiB, which needs external data");
  }
  // Protobuf gives up on deep nesting without saying so.
  ABSL_RETURN_IF_ERROR(CheckStructure(partial));
  return Invalid("it is truncated or not an ONNX model");
}

std::string CannotRead(const std::string& path) {
  return absl::StrCat("cannot read '", path, "'");
}

absl::Status ParseFile(const std::string& path, onnx::ModelProto& proto) {
  ABSL_ASSIGN_OR_RETURN(const InputFile file, InputFile::Open(path));
  if (file.size() <= kMaxProtoBytes &&
      proto.ParseFromFileDescriptor(file.descriptor())) {
    return absl::OkStatus();
  }
  std::string start(std::min<int64_t>(file.size(), 32), '\0');
  ABSL_RETURN_IF_ERROR(file.Read(0, std::ssize(start), start.data()));
  return InContext(CannotRead(path), ParseError(file.size(), start, proto));
}

// By reflection, so that it misses no place where a tensor can be.
void AddLocations(const google::protobuf::Message& message,
                  std::set<std::string>& locations) {
  using google::protobuf::FieldDescriptor;
  if (message.GetDescriptor() == TensorProto::descriptor()) {
    const auto& tensor = static_cast<const TensorProto&>(message);
    if (tensor.data_location() == TensorProto::EXTERNAL) {
      locations.insert(LocationOf(tensor));
    }
    return;
  }
  const google::protobuf::Reflection& parts = *message.GetReflection();
  std::vector<const FieldDescriptor*> fields;
  parts.ListFields(message, &fields);
  for (const FieldDescriptor* field : fields) {
    if (field->cpp_type() != FieldDescriptor::CPPTYPE_MESSAGE) continue;
    if (!field->is_repeated()) {
      AddLocations(parts.GetMessage(message, field), locations);
      continue;
    }
    for (int i = 0; i < parts.FieldSize(message, field); ++i) {
      AddLocations(parts.GetRepeatedMessage(message, field, i), locations);
    }
  }
}

}  // namespace

absl::StatusOr<std::vector<std::string>> ExternalDataNames(
    const std::string& path) {
  onnx::ModelProto proto;
  ABSL_RETURN_IF_ERROR(ParseFile(path, proto));
  std::set<std::string> locations;
  AddLocations(proto, locations);
  const ExternalData external(path);
  std::set<std::string> names;
  for (const std::string& location : locations) {
    const absl::StatusOr<std::string> name = external.NormalName(location);
    ABSL_RETURN_IF_ERROR(InContext(CannotRead(path), name.status()));
    names.insert(*name);
  }
  return std::vector<std::string>(names.begin(), names.end());
}

absl::StatusOr<Model> ReadOnnx(const std::string& path,
                               const ReadOnnxOptions& options) {
  onnx::ModelProto proto;
  ABSL_RETURN_IF_ERROR(ParseFile(path, proto));
  absl::StatusOr<Model> model = Reader(path, options).Read(proto);
  ABSL_RETURN_IF_ERROR(InContext(CannotRead(path), model.status()));
  return model;
}

absl::StatusOr<Model> ParseOnnx(std::string_view bytes,
                                const ReadOnnxOptions& options) {
  constexpr std::string_view kContext = "cannot read the model";
  onnx::ModelProto proto;
  if (bytes.size() > kMaxProtoBytes || !proto.ParseFromString(bytes)) {
    return InContext(kContext, ParseError(std::ssize(bytes), bytes, proto));
  }
  absl::StatusOr<Model> model = Reader(std::nullopt, options).Read(proto);
  ABSL_RETURN_IF_ERROR(InContext(kContext, model.status()));
  return model;
}

}  // namespace benday
