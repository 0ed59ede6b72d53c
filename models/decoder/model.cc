#include "models/decoder/model.h"

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <limits>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_replace.h"
#include "core/model/model_builder.h"
#include "core/session/checkpoint.h"
#include "models/hub/weight_files.h"

namespace benday::decoder {
namespace {

using Id = std::string;  // The name of a tensor.

constexpr int64_t kOpset = 20;
constexpr int64_t kIrVersion = 9;
constexpr char kTable[] = "model.embed_tokens.weight";
constexpr char kOutputMatrix[] = "lm_head.weight";

// Plain ops, which any runtime has, and which the compiler recognises as it
// does those of an export.
class Writer {
 public:
  Writer(const Config& config, TensorMap weights)
      : config_(config), weights_(std::move(weights)) {}

  absl::StatusOr<Model> Write() && {
    const std::vector<Dim> tokens = {{.symbol = "batch_size"},
                                     {.symbol = "sequence_length"}};
    ids_ = b_.AddInput("input_ids", DType::kI64, tokens);
    mask_ = b_.AddInput("attention_mask", DType::kI64,
                        {tokens[0], {.symbol = kTotalLength}});
    AddAngles(b_.AddInput("position_ids", DType::kI64, tokens));
    const Id table = Stored(kTable, {config_.vocabulary, config_.width});
    Enter("model.embed_tokens");
    Id x = Widened(Op("Gather", {table, ids_}), table);
    for (size_t i = 0; i < config_.windows.size() && status_.ok(); ++i) {
      const std::string layer = absl::StrCat("model.layers.", i);
      const auto part = [&](const char* name) {
        return absl::StrCat(layer, ".", name);
      };
      x = Op("Add",
             {x, Attention(i, part("self_attn"),
                           Norm(part("input_layernorm"), x, config_.width))});
      x = Op("Add", {x, Mlp(part("mlp"), Norm(part("post_attention_layernorm"),
                                              x, config_.width))});
    }
    x = Norm("model.norm", x, config_.width);
    const Id matrix =
        config_.is_tied
            ? table
            : Stored(kOutputMatrix, {config_.vocabulary, config_.width});
    Enter("lm_head");
    b_.AddOutput(
        {Named("logits", Product(x, matrix)), DType::kF32,
         std::vector<Dim>{tokens[0], tokens[1], {config_.vocabulary}}});
    for (const Id& name : presents_)
      b_.AddOutput({name, DType::kF32, CacheShape(kTotalLength)});
    ABSL_RETURN_IF_ERROR(status_);
    for (const auto& [name, tensor] : weights_) {
      if (!b_.IsInitializer(name) && !name.ends_with("rotary_emb.inv_freq")) {
        return Invalid("it has '", name,
                       "', for which the config has no place");
      }
    }
    b_.SetMetadata(hub::kWidensKey, "true");
    ABSL_ASSIGN_OR_RETURN(Model model, std::move(b_).Build());
    model.ir_version = kIrVersion;
    return model;
  }

 private:
  static constexpr char kTotalLength[] =
      "past_sequence_length + sequence_length";

  // Names what follows after the module, as exporters do. None is the root.
  void Enter(const std::string& module = "") {
    b_.scope().prefix =
        module.empty()
            ? ""
            : absl::StrCat("/", absl::StrReplaceAll(module, {{".", "/"}}), "/");
  }

  Id Op(std::string_view type, std::vector<Id> inputs, Attributes attrs = {}) {
    return b_.Op(type, std::move(inputs), std::move(attrs));
  }
  Id Number(double value) {
    return b_.Constant(Tensor::Scalar(DType::kF32, value));
  }
  Id Integer(int64_t value) {
    return b_.Constant(Tensor::Of<int64_t>({}, {value}));
  }
  Id List(const Ints& values) {
    return b_.Constant(Tensor::Of<int64_t>({std::ssize(values)}, values));
  }
  Id Cast(const Id& x, int64_t onnx_type) {
    return Op("Cast", {x}, {{"to", onnx_type}});
  }
  Id AsFloat(const Id& x) { return Cast(x, 1); }
  Id AsBool(const Id& x) { return Cast(x, 9); }
  Id SwapHeads(const Id& x) {
    return Op("Transpose", {x}, {{"perm", Ints{0, 2, 1, 3}}});
  }

  Id Named(const std::string& name, const Id& x) {
    Enter();
    return b_.AddNode({"Identity", {x}, {name}})[0];
  }

  Id Stored(const std::string& name, const Shape& shape) {
    const auto found = weights_.find(name);
    if (found == weights_.end()) {
      status_.Update(Invalid("it lacks '", name, "'"));
      return name;
    }
    const Tensor& tensor = found->second;
    if (!IsFloat(tensor.dtype()) || tensor.shape() != shape) {
      status_.Update(Invalid("'", name, "' is ", LongDTypeName(tensor.dtype()),
                             ShapeToString(tensor.shape()),
                             ", but the config asks for floats of shape ",
                             ShapeToString(shape)));
    }
    Enter();
    return b_.AddInitializer(name, tensor);
  }

  Id Widened(const Id& x, const Id& weight) {
    const auto found = weights_.find(weight);
    return found == weights_.end() || found->second.dtype() == DType::kF32
               ? x
               : AsFloat(x);
  }

  Id Product(const Id& x, const Id& matrix) {
    return Op("MatMul", {x, Op("Transpose", {Widened(matrix, matrix)},
                               {{"perm", Ints{1, 0}}})});
  }

  Id Linear(const std::string& module, const Id& x, int64_t in, int64_t out,
            bool has_bias) {
    const Id matrix = Stored(module + ".weight", {out, in});
    const Id bias = has_bias ? Stored(module + ".bias", {out}) : "";
    Enter(module);
    const Id y = Product(x, matrix);
    return has_bias ? Op("Add", {y, Widened(bias, bias)}) : y;
  }

  Id Norm(const std::string& module, const Id& x, int64_t width) {
    const Id scale = Stored(module + ".weight", {width});
    Enter(module);
    const Id power = Op("ReduceMean", {Op("Mul", {x, x}), List({-1})});
    const Id unit = Op(
        "Div", {x, Op("Sqrt", {Op("Add", {power, Number(config_.epsilon)})})});
    return Op("Mul", {unit, Widened(scale, scale)});
  }

  Id Activated(const Id& x) {
    if (config_.activation == Activation::kSilu)
      return Op("Mul", {x, Op("Sigmoid", {x})});
    if (config_.activation == Activation::kRelu) return Op("Relu", {x});
    return Op("Gelu", {x},
              {{"approximate",
                config_.activation == Activation::kGelu ? "none" : "tanh"}});
  }

  Id Mlp(const std::string& module, const Id& x) {
    const Id gate = Linear(module + ".gate_proj", x, config_.width,
                           config_.inner_width, config_.biases_mlp);
    const Id up = Linear(module + ".up_proj", x, config_.width,
                         config_.inner_width, config_.biases_mlp);
    Enter(module);
    return Linear(module + ".down_proj", Op("Mul", {Activated(gate), up}),
                  config_.inner_width, config_.width, config_.biases_mlp);
  }

  // Each is [batch, 1, tokens, head size].
  void AddAngles(const Id& positions) {
    Enter("model.rotary_emb");
    const auto& [frequencies, gain] = config_.rotation;
    std::vector<float> twice(frequencies.begin(), frequencies.end());
    twice.insert(twice.end(), frequencies.begin(), frequencies.end());
    const Id column = Op("Unsqueeze", {AsFloat(positions), List({1, 3})});
    const Id angles = Op(
        "Mul",
        {column, b_.Constant(Tensor::Of<float>({config_.head_size}, twice))});
    cosines_ = Op("Mul", {Op("Cos", {angles}), Number(gain)});
    sines_ = Op("Mul", {Op("Sin", {angles}), Number(gain)});
  }

  Id Rotated(const Id& x) {
    const auto half = [&](int64_t i) {
      const int64_t size = config_.head_size / 2;
      return Op("Slice",
                {x, List({i * size}), List({(i + 1) * size}), List({3})});
    };
    const Id turned =
        Op("Concat", {Op("Neg", {half(1)}), half(0)}, {{"axis", 3}});
    return Op("Add", {Op("Mul", {x, cosines_}), Op("Mul", {turned, sines_})});
  }

  // What to add to the scores.
  Id MaskFor(std::optional<int64_t> window) {
    Id& mask = masks_[window];
    if (!mask.empty()) return mask;
    const auto length = [&](const Id& x) {
      return Op("Gather", {Op("Shape", {x}), Integer(1)});
    };
    const Id total = length(mask_);
    const Id keys = Op("Range", {Integer(0), total, Integer(1)});
    const Id queries =
        Op("Unsqueeze",
           {Op("Range", {Op("Sub", {total, length(ids_)}), total, Integer(1)}),
            List({1})});
    Id seen = Op("LessOrEqual", {keys, queries});
    if (window)
      seen =
          Op("And", {seen, Op("Greater",
                              {keys, Op("Sub", {queries, Integer(*window)})})});
    seen = Op("And", {seen, Op("Unsqueeze", {AsBool(mask_), List({1, 2})})});
    return mask =
               Op("Where", {seen, Number(0),
                            Number(-std::numeric_limits<double>::infinity())});
  }

  std::vector<Dim> CacheShape(const char* length) const {
    return {{.symbol = "batch_size"},
            {config_.key_heads},
            {.symbol = length},
            {config_.head_size}};
  }

  // Joins the past, and gives each head of queries its copy.
  Id Cached(size_t layer, const char* part, const std::string& module,
            const Id& fresh) {
    Enter();
    const std::string suffix = absl::StrCat(".", layer, ".", part);
    const Id past = b_.AddInput("past_key_values" + suffix, DType::kF32,
                                CacheShape("past_sequence_length"));
    const Id all = b_.AddNode(
        {"Concat", {past, fresh}, {"present" + suffix}, {{"axis", 2}}})[0];
    presents_.push_back(all);
    Enter(module);
    const int64_t group = config_.heads / config_.key_heads;
    if (group == 1) return presents_.back();
    const Id copies = Op("Expand", {Op("Unsqueeze", {all, List({2})}),
                                    List({1, 1, group, 1, 1})});
    return Op("Reshape",
              {copies, List({0, config_.heads, -1, config_.head_size})});
  }

  Id Heads(const std::string& module, char part, const Id& x) {
    const int64_t count = part == 'q' ? config_.heads : config_.key_heads;
    const std::string stem = module + "." + part;
    Id heads = Linear(stem + "_proj", x, config_.width,
                      count * config_.head_size, config_.biases_qkv);
    heads = Op("Reshape", {heads, List({0, 0, count, config_.head_size})});
    if (part == 'v') return SwapHeads(heads);
    return Rotated(
        SwapHeads(config_.normalizes_heads
                      ? Norm(stem + "_norm", heads, config_.head_size)
                      : heads));
  }

  Id Attention(size_t layer, const std::string& module, const Id& x) {
    const Id q = Heads(module, 'q', x);
    const Id k = Cached(layer, "key", module, Heads(module, 'k', x));
    const Id v = Cached(layer, "value", module, Heads(module, 'v', x));
    const Id products =
        Op("MatMul", {q, Op("Transpose", {k}, {{"perm", Ints{0, 1, 3, 2}}})});
    const Id scores = Op(
        "Mul", {products,
                Number(1 / std::sqrt(static_cast<double>(config_.head_size)))});
    Id weights =
        Op("Softmax", {Op("Add", {scores, MaskFor(config_.windows[layer])})});
    // Padding on the left sees no key.
    weights = Op("Where", {Op("IsNaN", {weights}), Number(0), weights});
    if (config_.attention_dropout > 0) {
      weights = Op("Dropout", {weights, Number(config_.attention_dropout),
                               b_.Constant(Tensor::Scalar(DType::kBool, 1))});
    }
    const int64_t width = config_.heads * config_.head_size;
    const Id joined = Op("Reshape", {SwapHeads(Op("MatMul", {weights, v})),
                                     List({0, 0, width})});
    return Linear(module + ".o_proj", joined, width, config_.width,
                  config_.biases_attention_output);
  }

  const Config& config_;
  TensorMap weights_;
  ModelBuilder b_{kOpset};
  absl::Status status_;
  Id ids_;
  Id mask_;
  Id cosines_;
  Id sines_;
  std::map<std::optional<int64_t>, Id> masks_;
  std::vector<Id> presents_;
};

}  // namespace

absl::StatusOr<Model> BuildModel(Config config, TensorMap weights) {
  // A tied matrix may be stored under either name. Two that differ stay two, as
  // they do in `transformers`.
  if (const auto matrix = weights.find(kOutputMatrix);
      config.is_tied && matrix != weights.end()) {
    config.is_tied =
        weights.emplace(kTable, matrix->second).first->second == matrix->second;
    if (config.is_tied) weights.erase(matrix);
  }
  return Writer(config, std::move(weights)).Write();
}

absl::StatusOr<Model> LoadCheckpoint(const std::string& folder) {
  ABSL_ASSIGN_OR_RETURN(Config config, ReadConfig(folder));
  ABSL_ASSIGN_OR_RETURN(const std::vector<std::string> paths,
                        hub::FindWeightFiles(folder));
  const std::string context = absl::StrCat("cannot load '", folder, "'");
  TensorMap weights;
  for (const std::string& path : paths) {
    ABSL_ASSIGN_OR_RETURN(Checkpoint shard, ReadCheckpoint(path));
    weights.merge(shard.tensors);
    if (!shard.tensors.empty()) {
      return Invalid(context, ": two of its files have '",
                     shard.tensors.begin()->first, "'");
    }
  }
  absl::StatusOr<Model> model =
      BuildModel(std::move(config), std::move(weights));
  ABSL_RETURN_IF_ERROR(InContext(context, model.status()));
  return model;
}

}  // namespace benday::decoder
