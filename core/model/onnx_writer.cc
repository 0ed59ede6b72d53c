#include <array>
#include <cstdint>
#include <filesystem>
#include <limits>
#include <memory>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <variant>
#include <vector>

#include "absl/functional/overload.h"
#include "core/base/file.h"
#include "core/model/internal/external_data.h"
#include "core/model/internal/onnx_listed.h"
#include "core/model/onnx_file.h"
#include "google/protobuf/io/coded_stream.h"
#include "onnx/onnx_pb.h"

namespace benday {
namespace {

using onnx::AttributeProto;
using onnx::TensorProto;

// Smaller tensors always stay in the model, where shape inference can see them.
constexpr int64_t kMinExternalBytes = 1024;

// Lets other runtimes map external data.
constexpr int64_t kExternalAlignment = 4096;

std::string_view Bytes(const Tensor& tensor) {
  if (!tensor.has_data()) return {};
  return {static_cast<const char*>(tensor.data()),
          static_cast<size_t>(tensor.bytes())};
}

template <typename Proto>
void RestoreUnread(const std::string& unread, Proto& proto) {
  if (!proto.ParseFromString(unread)) proto.Clear();
}

template <typename Entries>
void AddEntry(Entries& entries, std::string_view key, std::string_view value) {
  auto* entry = entries.Add();
  entry->set_key(key);
  entry->set_value(value);
}

void WriteType(const Tensor& tensor, TensorProto& proto) {
  proto.set_data_type(OnnxCode(tensor.dtype()));
  proto.mutable_dims()->Add(tensor.shape().begin(), tensor.shape().end());
}

// For a tensor within a node, which is small beside the model.
void WriteElements(const Tensor& tensor, bool lists, TensorProto& proto) {
  if (tensor.dtype() == DType::kString) {
    for (int64_t i = 0; i < tensor.size(); ++i) {
      proto.add_string_data(tensor.StringAt(i));
    }
  } else if (lists) {
    WriteListed(tensor.Packed().value_or(Tensor()), false, proto);
  } else {
    proto.set_raw_data(Bytes(tensor.Packed().value_or(Tensor())));
  }
}

void WritePlace(const ExternalPlace& place, size_t length, TensorProto& proto) {
  proto.set_data_location(TensorProto::EXTERNAL);
  auto& entries = *proto.mutable_external_data();
  AddEntry(entries, "location", place.location);
  AddEntry(entries, "offset", absl::StrCat(place.offset));
  AddEntry(entries, "length", absl::StrCat(length));
}

TensorProto WithoutElements(const Initializer& stored) {
  TensorProto proto;
  RestoreUnread(stored.unread, proto);
  proto.set_name(stored.name);
  WriteType(stored.tensor, proto);
  return proto;
}

void WriteValueInfo(const ValueInfo& info, onnx::ValueInfoProto& proto) {
  RestoreUnread(info.unread, proto);
  proto.set_name(info.name);
  if (!info.dtype) return;
  auto* type = proto.mutable_type()->mutable_tensor_type();
  type->set_elem_type(OnnxCode(*info.dtype));
  if (!info.shape) return;
  auto* shape = type->mutable_shape();
  for (const Dim& dim : *info.shape) {
    auto* added = shape->add_dim();
    if (dim.is_fixed()) {
      added->set_dim_value(dim.size);
    } else if (!dim.symbol.empty()) {
      added->set_dim_param(dim.symbol);
    }
  }
}

void WriteGraph(const ModelGraph& graph, bool keeps_storage,
                onnx::GraphProto& proto);

void WriteAttribute(const Attribute& attribute, bool keeps_storage,
                    bool is_listed, AttributeProto& proto) {
  proto.set_type(std::visit(
      absl::Overload{
          [&](int64_t number) {
            proto.set_i(number);
            return AttributeProto::INT;
          },
          [&](double number) {
            proto.set_f(static_cast<float>(number));
            return AttributeProto::FLOAT;
          },
          [&](const std::string& text) {
            proto.set_s(text);
            return AttributeProto::STRING;
          },
          [&](const Ints& numbers) {
            proto.mutable_ints()->Add(numbers.begin(), numbers.end());
            return AttributeProto::INTS;
          },
          [&](const std::vector<double>& numbers) {
            for (double each : numbers) {
              proto.add_floats(static_cast<float>(each));
            }
            return AttributeProto::FLOATS;
          },
          [&](const std::vector<std::string>& texts) {
            for (const std::string& text : texts) proto.add_strings(text);
            return AttributeProto::STRINGS;
          },
          [&](const Tensor& tensor) {
            WriteType(tensor, *proto.mutable_t());
            WriteElements(tensor, keeps_storage && is_listed,
                          *proto.mutable_t());
            return AttributeProto::TENSOR;
          },
          [&](const std::shared_ptr<const ModelGraph>& graph) {
            WriteGraph(*graph, keeps_storage, *proto.mutable_g());
            for (const Initializer& stored : graph->initializers) {
              TensorProto& tensor = *proto.mutable_g()->add_initializer();
              tensor = WithoutElements(stored);
              WriteElements(stored.tensor, keeps_storage && stored.is_listed,
                            tensor);
            }
            return AttributeProto::GRAPH;
          }},
      attribute));
}

// All but the initializers.
void WriteGraph(const ModelGraph& graph, bool keeps_storage,
                onnx::GraphProto& proto) {
  RestoreUnread(graph.unread, proto);
  proto.set_name(graph.name);
  for (const auto& info : graph.inputs) {
    WriteValueInfo(info, *proto.add_input());
  }
  for (const auto& info : graph.outputs) {
    WriteValueInfo(info, *proto.add_output());
  }
  for (const auto& info : graph.value_infos) {
    WriteValueInfo(info, *proto.add_value_info());
  }
  for (const ModelNode& node : graph.nodes) {
    onnx::NodeProto& added = *proto.add_node();
    RestoreUnread(node.unread, added);
    added.set_op_type(node.op_type);
    if (!node.name.empty()) added.set_name(node.name);
    if (!node.domain.empty()) added.set_domain(node.domain);
    for (const std::string& name : node.inputs) added.add_input(name);
    for (const std::string& name : node.outputs) added.add_output(name);
    // Notes go last: ONNX Runtime takes a Constant's first one for its value.
    for (const bool notes : {false, true}) {
      for (const auto& [name, value] : node.attrs) {
        if (name.starts_with("__") != notes) continue;
        AttributeProto& attribute = *added.add_attribute();
        attribute.set_name(name);
        WriteAttribute(value, keeps_storage, node.is_listed, attribute);
      }
    }
  }
}

// What precedes a field of `size` bytes in protobuf's encoding.
std::string FieldHeader(int field, size_t size) {
  using google::protobuf::io::CodedOutputStream;
  constexpr uint32_t kLengthDelimited = 2;
  std::array<uint8_t, 20> bytes{};
  uint8_t* end = CodedOutputStream::WriteTagToArray(
      field << 3 | kLengthDelimited, bytes.data());
  return {bytes.data(), CodedOutputStream::WriteVarint64ToArray(size, end)};
}

// A file as a list of pieces, so that the weights stay where they are.
class Pieces {
 public:
  void Add(std::string own, std::string_view borrowed = {}) {
    size_ += std::ssize(own) + std::ssize(borrowed);
    pieces_.emplace_back(std::move(own), borrowed);
  }

  void Add(const Pieces& other) {
    for (const auto& [own, borrowed] : other.pieces_) Add(own, borrowed);
  }

  int64_t size() const { return size_; }

  std::string ToString() const {
    std::string whole;
    whole.reserve(size_);
    for (const auto& [own, borrowed] : pieces_) whole.append(own) += borrowed;
    return whole;
  }

  absl::StatusOr<OutputFile> WriteUncommitted(
      const std::string& path,
      OutputFile::Replace replace = OutputFile::Replace::kTarget) const {
    ABSL_ASSIGN_OR_RETURN(OutputFile file, OutputFile::Create(path, replace));
    for (const auto& [own, borrowed] : pieces_) {
      ABSL_RETURN_IF_ERROR(file.Append(own));
      ABSL_RETURN_IF_ERROR(file.Append(borrowed));
    }
    return file;
  }

 private:
  std::vector<std::pair<std::string, std::string_view>> pieces_;
  int64_t size_ = 0;
};

struct Encoded {
  Pieces model;
  Pieces external_data;
  std::vector<Tensor> elements;  // What the pieces borrow.
};

// Fills in how `stored` is kept. Returns the field that its `bytes` are to
// follow `proto` in, or 0. Large ones go to `data`, unless that has no name.
int Store(const Initializer& stored, const Tensor& packed,
          const WriteOnnxOptions& options, std::string_view data_name,
          Pieces& data, TensorProto& proto) {
  const std::string_view bytes = Bytes(packed);
  const DType dtype = packed.dtype();
  if (dtype == DType::kString) {
    WriteElements(stored.tensor, /*lists=*/true, proto);
  } else if (options.keeps_storage && stored.external) {
    WritePlace(*stored.external, bytes.size(), proto);
  } else if (!data_name.empty() && bytes.size() >= kMinExternalBytes) {
    data.Add(std::string(-data.size() & (kExternalAlignment - 1), '\0'));
    WritePlace({std::string(data_name), data.size()}, bytes.size(), proto);
    data.Add("", bytes);
  } else if (!(options.keeps_storage && stored.is_listed) &&
             !(options.pairs_halves && dtype == DType::kF16)) {
    return TensorProto::kRawDataFieldNumber;
  } else if (dtype == DType::kF32) {  // A list of floats is just their bytes.
    return TensorProto::kFloatDataFieldNumber;
  } else {
    WriteListed(packed, options.pairs_halves, proto);
  }
  return 0;
}

absl::StatusOr<Encoded> Encode(const Model& model, std::string_view data_name,
                               const WriteOnnxOptions& options) {
  Encoded encoded;
  onnx::GraphProto graph_proto;
  WriteGraph(model.graph, options.keeps_storage, graph_proto);
  Pieces graph;
  graph.Add(graph_proto.SerializeAsString());
  Metadata metadata = model.metadata;
  for (const Initializer& stored : model.graph.initializers) {
    if (!stored.tensor.has_data()) {
      return Invalid("initializer '", stored.name, "' has no values to write");
    }
    if (options.keeps_storage && stored.external) {
      metadata[kExternalPlacesKey] = "1";
    }
    TensorProto proto = WithoutElements(stored);
    ABSL_ASSIGN_OR_RETURN(const Tensor packed, stored.tensor.Packed());
    encoded.elements.push_back(packed);
    const int field =
        Store(stored, packed, options, data_name, encoded.external_data, proto);
    const std::string_view bytes = field != 0 ? Bytes(packed) : "";
    const std::string bytes_header =
        field != 0 ? FieldHeader(field, bytes.size()) : "";
    const std::string head = proto.SerializeAsString() + bytes_header;
    graph.Add(FieldHeader(onnx::GraphProto::kInitializerFieldNumber,
                          head.size() + bytes.size()) +
                  head,
              bytes);
  }

  onnx::ModelProto proto;
  RestoreUnread(model.unread, proto);
  proto.set_ir_version(model.ir_version);
  for (const auto& [domain, version] : model.opsets) {
    auto* opset = proto.add_opset_import();
    opset->set_domain(domain);
    opset->set_version(version);
  }
  for (const auto& [key, value] : metadata) {
    AddEntry(*proto.mutable_metadata_props(), key, value);
  }
  encoded.model.Add(
      proto.SerializeAsString() +
      FieldHeader(onnx::ModelProto::kGraphFieldNumber, graph.size()));
  encoded.model.Add(graph);
  if (encoded.model.size() > std::numeric_limits<int>::max()) {
    return Invalid("the model takes ", BytesToString(encoded.model.size()),
                   ", which is more than one ONNX file can hold");
  }
  return encoded;
}

std::string FileName(const std::string& path) {
  return std::filesystem::path(path).filename().string();
}

// Whether `path` is a model that needs the file `data_path` beside it.
bool NeedsData(const std::string& path, const std::string& data_path) {
  if (std::error_code error; !std::filesystem::exists(data_path, error)) {
    return false;
  }
  const absl::StatusOr<InputFile> file = InputFile::Open(path);
  onnx::ModelProto proto;
  if (!file.ok() || !proto.ParseFromFileDescriptor(file->descriptor())) {
    return false;
  }
  for (const TensorProto& tensor : proto.graph().initializer()) {
    for (const auto& entry : tensor.external_data()) {
      if (entry.key() == "location" &&
          FileName(entry.value()) == FileName(data_path)) {
        return true;
      }
    }
  }
  return false;
}

// With an empty `data_path` there is only one.
absl::Status WriteFiles(const Model& model, const std::string& path,
                        const std::string& data_path,
                        const WriteOnnxOptions& options) {
  ABSL_ASSIGN_OR_RETURN(const Encoded encoded,
                        Encode(model, FileName(data_path), options));
  ABSL_ASSIGN_OR_RETURN(OutputFile file, encoded.model.WriteUncommitted(path));
  if (encoded.external_data.size() > 0) {
    // Readers refuse data that a link takes out of the model's folder.
    ABSL_ASSIGN_OR_RETURN(OutputFile data,
                          encoded.external_data.WriteUncommitted(
                              data_path, OutputFile::Replace::kLink));
    ABSL_RETURN_IF_ERROR(data.Commit());
  }
  return file.Commit();
}

}  // namespace

absl::Status WriteOnnx(const Model& model, const std::string& path,
                       const WriteOnnxOptions& options) {
  int64_t weight_bytes = 0;
  for (const Initializer& stored : model.graph.initializers) {
    if (options.keeps_storage && stored.external) continue;
    weight_bytes += stored.tensor.bytes();
  }
  const std::string data_path =
      weight_bytes > options.external_data_above ? path + ".data" : "";
  // Two files cannot be replaced at once. So if the old model needs the data's
  // name, a whole new one with another name for its data first takes its place.
  const std::string interim_path = path + ".data.interim";
  std::error_code ignored;
  if (NeedsData(path, data_path)) {
    ABSL_RETURN_IF_ERROR(WriteFiles(model, path, interim_path, options));
    std::filesystem::remove(data_path, ignored);
  }
  ABSL_RETURN_IF_ERROR(WriteFiles(model, path, data_path, options));
  std::filesystem::remove(interim_path, ignored);
  return absl::OkStatus();
}

absl::StatusOr<std::string> SerializeOnnx(const Model& model,
                                          const WriteOnnxOptions& options) {
  ABSL_ASSIGN_OR_RETURN(const Encoded encoded, Encode(model, "", options));
  return encoded.model.ToString();
}

}  // namespace benday
