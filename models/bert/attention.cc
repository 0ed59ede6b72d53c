#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "models/bert/blocks.h"

namespace benday::bert {
namespace {

constexpr std::array<std::string_view, 3> kProjections = {"Q", "K", "V"};

// A set of heads. A length is given for inputs that have two axes.
struct Heads {
  int64_t count;
  int64_t size;
  std::optional<int64_t> from_length;
  std::optional<int64_t> to_length;
  Id bias;      // Optional.
  Id relative;  // Optional: [queries, keys, size].

  int64_t width() const { return count * size; }
};

// Multiplies each query's rows of `x` [B, N, S, in] with that query's matrix of
// `matrices` [S, in, out], in one product for all sequences and heads.
Id PerQueryProduct(BlockBuilder& b, const Id& x, const Id& matrices,
                   const Id& like) {
  const Id columns = b.Reshape(b.Transpose(x, {2, 3, 0, 1}), {0, 0, -1});
  const Id product = b.MatMul(b.Transpose(columns, {0, 2, 1}), matrices);
  return b.ReshapeLike(b.Transpose(product, {1, 0, 2}), like);
}

// Gives [B, queries, width].
Id Attend(BlockBuilder& b, const Ids& qkv, const Heads& heads) {
  const auto split = [&](const Id& x, std::optional<int64_t> length,
                         const Ints& order) {
    return b.Transpose(b.Reshape(x, {length ? -1 : 0, length.value_or(0),
                                     heads.count, heads.size}),
                       order);
  };
  // The queries are scaled, and not the scores, which might overflow a half.
  const Id scale = b.Scalar(b.config().encoder_dtype(),
                            1 / std::sqrt(static_cast<double>(heads.size)));
  const Id q = b.Mul(split(qkv[0], heads.from_length, {0, 2, 1, 3}), scale);
  Id scores = b.MatMul(q, split(qkv[1], heads.to_length, {0, 2, 3, 1}));
  if (!heads.relative.empty()) {
    const Id keys = b.Transpose(heads.relative, {0, 2, 1});
    scores = b.Add(scores, PerQueryProduct(b, q, keys, scores));
  }
  if (!heads.bias.empty()) scores = b.Add(scores, heads.bias);
  const Id p = b.TrainingDropout(b.Op("Softmax", {scores}, {{"axis", 3}}),
                                 b.config().attention_probs_dropout_prob);
  Id z = b.MatMul(p, split(qkv[2], heads.to_length, {0, 2, 1, 3}));
  if (!heads.relative.empty()) {
    z = b.Add(z, PerQueryProduct(b, p, heads.relative, z));
  }
  return b.Reshape(b.Transpose(z, {0, 2, 1, 3}), {0, 0, heads.width()});
}

// From [B * S, 3 * width] to [B * S, width].
Id AttendInOneNode(BlockBuilder& b, const Id& qkv, const Heads& heads) {
  const Config& config = b.config();
  const double ratio = config.attention_probs_dropout_prob;
  Id bias = heads.bias;
  if (bias.empty()) {
    bias = b.Constant(
        Tensor::Scalar(config.encoder_dtype(), 0).Reshaped({1, 1, 1, 1}));
  }
  return b.Node(
      {.op_type = "Attention",
       .inputs = {qkv, bias},
       .outputs = {"Attention:0", "Attention:1", "Attention:2", "Attention:3",
                   "Attention:4", "Attention:5"},
       .attrs = {{"heads", heads.count},
                 {"sequence_length", heads.from_length.value_or(0)},
                 {"available_memory_proportion", b.MemoryProportion()},
                 {"dropout_ratio", ratio},
                 {"dropout_modifier", config.training && ratio > 0 ? 0 : -1}},
       .domain = "ai.graphcore"})[0];
}

Id RelativeFor(BlockBuilder& b, const Id& from, const Heads& heads) {
  if (b.config().positions == Positions::kAbsolute) return {};
  const Id positions = heads.from_length ? b.Range(*heads.from_length)
                                         : b.Range(b.Length(from, 1));
  return RelativeEmbeddings(b, positions, heads.size);
}

// Self-attention up to its output projection, one group of heads after another.
// Each group reads its own columns of the whole weights.
class HeadGroups {
 public:
  HeadGroups(BlockBuilder& b, const Id& rows, const Id& bias)
      : b_(b),
        config_(b.config()),
        hidden_(config_.hidden_size),
        rows_(rows),
        heads_{config_.num_attention_heads / config_.attention_splits,
               config_.head_size(), config_.sequence_length,
               config_.sequence_length, bias} {}

  Id Sum() {
    if (config_.split_qkv) {
      for (std::string_view name : kProjections) AddProjection(name, hidden_);
    } else {
      AddProjection("QKV", 3 * hidden_);
    }
    heads_.relative = RelativeFor(b_, rows_, heads_);
    const Id out = Weight("Out", {hidden_, hidden_}, Start::kTruncatedNormal);
    Id sum;
    for (int64_t group = 0; group < config_.attention_splits; ++group) {
      if (group > 0) b_.StartPhase();
      const Id z = Context(group);
      const Id term = b_.MatMul(z, Part(out, 0, group));
      sum = group > 0 ? b_.Add(sum, term) : term;
    }
    if (!config_.attention_bias) return sum;
    return b_.Add(sum, Weight("Out_Bias", {hidden_}, Start::kZeros));
  }

 private:
  Id Weight(std::string_view name, const Shape& shape, Start start) {
    return b_.Weight(name, shape, start, config_.encoder_dtype());
  }

  void AddProjection(std::string_view name, int64_t columns) {
    matrices_.push_back(
        Weight(name, {hidden_, columns}, Start::kTruncatedNormal));
    if (!config_.attention_bias) return;
    biases_.push_back(
        Weight(absl::StrCat(name, "_Bias"), {columns}, Start::kZeros));
  }

  Id Part(const Id& weight, int64_t axis, int64_t group) {
    if (config_.attention_splits == 1) return weight;
    return b_.Slice(weight, axis, group * heads_.width(), heads_.width());
  }

  // `axis` is the last of `weight`.
  Id Columns(const Id& weight, int64_t axis, int64_t group) {
    if (config_.split_qkv || config_.attention_splits == 1) {
      return Part(weight, axis, group);
    }
    const Id thirds =
        b_.Reshape(weight, axis == 0 ? Ints{3, -1} : Ints{0, 3, -1});
    return b_.Reshape(Part(thirds, axis + 1, group),
                      axis == 0 ? Ints{-1} : Ints{0, -1});
  }

  Id Context(int64_t group) {
    Ids qkv;
    for (size_t i = 0; i < matrices_.size(); ++i) {
      const Id y = b_.MatMul(rows_, Columns(matrices_[i], 1, group));
      qkv.push_back(biases_.empty() ? y
                                    : b_.Add(y, Columns(biases_[i], 0, group)));
    }
    if (config_.custom_attention) {
      return AttendInOneNode(
          b_, qkv.size() == 1 ? qkv[0] : b_.Op("Concat", qkv, {{"axis", 1}}),
          heads_);
    }
    const int64_t width = heads_.width();
    const bool flat = config_.sequence_length.has_value();
    if (qkv.size() == 1) {
      const auto third = [&, all = qkv[0]](int64_t index) {
        return b_.Slice(all, flat ? 1 : 2, index * width, width);
      };
      qkv = {third(0), third(1), third(2)};
    }
    const Id z = Attend(b_, qkv, heads_);
    return flat ? b_.Reshape(z, {-1, width}) : z;
  }

  BlockBuilder& b_;
  const Config& config_;
  int64_t hidden_;
  Id rows_;
  Heads heads_;
  Ids matrices_;
  Ids biases_;
};

Id SelfAttentionIn(BlockBuilder& b, const Id& tokens, const Id& bias,
                   std::string_view name, std::string_view norm_name) {
  const NameScope scope(b, name);
  b.StartPhase();
  const Id rows = b.AsRows(tokens);
  const Id projected = HeadGroups(b, rows, bias).Sum();
  const NameScope norm_scope(b, norm_name);
  return AddAndNormalize(b, projected, rows);
}

std::optional<int64_t> LengthOfRows(BlockBuilder& b, const Id& x,
                                    std::optional<int64_t> given) {
  if (b.RankOf(x) == 3) {
    if (given && b.SizeOf(x, 1).value_or(*given) != *given) {
      b.Fail("'", x, "' does not have the length ", *given);
    }
    return std::nullopt;
  }
  if (!given) given = b.config().sequence_length;
  if (!given && b.RankOf(x)) {
    b.Fail("'", x, "' does not have three axes, so it needs a length");
  }
  return given;
}

}  // namespace

Id Attention(BlockBuilder& b, const Id& from, const Id& to, const Id& bias,
             const AttentionOptions& options) {
  const Config& config = b.config();
  Heads heads = {options.heads.value_or(config.num_attention_heads),
                 options.head_size.value_or(config.head_size()),
                 LengthOfRows(b, from, options.from_length),
                 LengthOfRows(b, to, options.to_length), bias};
  const auto queries =
      heads.from_length ? heads.from_length : b.SizeOf(from, 1);
  const auto keys = heads.to_length ? heads.to_length : b.SizeOf(to, 1);
  if (config.positions != Positions::kAbsolute && queries && keys &&
      queries != keys) {
    return b.Fail("relative positions need as many keys (", *keys,
                  ") as queries (", *queries, ")");
  }
  const auto project = [&](const Id& x, std::string_view name,
                           Activation activation) {
    const Id bias_name =
        config.attention_bias ? absl::StrCat(name, "_Bias") : "";
    const int64_t in = b.SizeOf(x, -1).value_or(config.hidden_size);
    const DType dtype = config.encoder_dtype();
    return Activate(b,
                    Linear(b, x, {name, bias_name, in, heads.width()}, dtype),
                    activation, dtype);
  };
  const Ids qkv = {project(from, "Q", options.query_act),
                   project(to, "K", options.key_act),
                   project(to, "V", options.value_act)};
  heads.relative = RelativeFor(b, from, heads);
  const Id z = Attend(b, qkv, heads);
  return options.flat ? b.Reshape(z, {-1, heads.width()}) : z;
}

Id SelfAttention(BlockBuilder& b, const Id& tokens, const Id& bias) {
  const bool phased = b.config().mode == Mode::kPhased;
  return SelfAttentionIn(b, tokens, bias, phased ? "Attention" : "",
                         phased ? "Norm" : "");
}

Id AttentionSublayer(BlockBuilder& b, const Id& tokens, const Id& bias) {
  return SelfAttentionIn(b, tokens, bias, "Attention", "");
}

}  // namespace benday::bert
