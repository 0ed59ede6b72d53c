#include "core/model/model.h"

#include <filesystem>
#include <string>
#include <utility>

#include "core/ir/text.h"
#include "core/model/import.h"
#include "core/model/model_builder.h"
#include "core/model/onnx_file.h"
#include "core/testing/testing.h"

namespace benday {
namespace {

namespace fs = std::filesystem;

Tensor Weights() { return RandomTensor({DType::kF32, {64, 32}}, 1); }

// y = Relu(x w), for any batch size.
Model Layer() {
  ModelBuilder b(17);
  const std::string x = b.AddInput("x", DType::kF32, {{.symbol = "n"}, {64}});
  const std::string product =
      b.Op("MatMul", {x, b.AddInitializer("w", Weights())});
  b.AddNode({.op_type = "Relu", .inputs = {product}, .outputs = {"y"}});
  b.AddOutput({.name = "y", .dtype = DType::kF32});
  return *std::move(b).Build();
}

TensorMap Input(const std::string& name, const TensorType& type) {
  return {{name, Tensor::Placeholder(type)}};
}

TEST(ModelTest, SortsNodesAndRefusesWhatCannotBeSorted) {
  ModelGraph graph = Layer().graph;
  std::swap(graph.nodes[0], graph.nodes[1]);
  ASSERT_TRUE(IsOk(SortAndCheck(graph)));
  EXPECT_EQ(graph.nodes[0].op_type, "MatMul");

  graph.nodes[0].inputs[0] = "y";
  EXPECT_TRUE(FailsWith(SortAndCheck(graph), "cycle"));
  graph.nodes[0].inputs[0] = "z";
  EXPECT_TRUE(FailsWith(SortAndCheck(graph), "'z', which nothing defines"));
  graph.nodes[0].outputs[0] = "w";
  EXPECT_TRUE(FailsWith(SortAndCheck(graph), "'w' is defined twice"));
}

TEST(ModelBuilderTest, NeverReusesAName) {
  ModelBuilder b(Layer());
  EXPECT_EQ(b.AddInitializer("w", Weights()), "w/1");
  EXPECT_EQ(b.AddInitializer("w", Weights()), "w/2");
}

TEST(OnnxFileTest, KeepsAModelThroughBytes) {
  Model model = Layer();
  model.metadata["key"] = "value";
  const auto read = ParseOnnx(*SerializeOnnx(model));
  ASSERT_TRUE(IsOk(read));
  EXPECT_EQ(read->graph.initializers[0].tensor, Weights());
  EXPECT_EQ(read->graph.inputs[0].TypeToString(), "float32[n,64]");
  EXPECT_EQ(read->metadata, model.metadata);
  EXPECT_EQ(read->opsets, model.opsets);
}

TEST(OnnxFileTest, RefusesMissingAndTruncatedFiles) {
  const std::string path = testing::TempDir() + "cut.onnx";
  EXPECT_TRUE(FailsWith(ReadOnnx(path), "cut.onnx"));
  ASSERT_TRUE(IsOk(WriteOnnx(Layer(), path)));
  for (const int size : {4000, 100, 2, 0}) {
    fs::resize_file(path, size);
    EXPECT_TRUE(FailsWith(ReadOnnx(path), "truncated")) << size;
  }
}

TEST(OnnxFileTest, ReadsExternalDataOnlyIfItIsWholeAndBesideTheModel) {
  const fs::path folder = testing::TempDir() + "external";
  fs::create_directory(folder);
  const std::string path = folder / "model.onnx";
  const std::string data = path + ".data";
  ASSERT_TRUE(IsOk(WriteOnnx(Layer(), path, {.external_data_above = 0})));
  EXPECT_LT(fs::file_size(path), 1000);
  const auto read = ReadOnnx(path);
  ASSERT_TRUE(IsOk(read));
  EXPECT_EQ(read->graph.initializers[0].tensor, Weights());

  fs::resize_file(data, fs::file_size(data) - 1);
  EXPECT_TRUE(FailsWith(ReadOnnx(path), "truncated"));
  const std::string elsewhere = testing::TempDir() + "elsewhere.data";
  fs::rename(data, elsewhere);
  fs::create_symlink(elsewhere, data);
  EXPECT_TRUE(FailsWith(ReadOnnx(path), "outside the model's folder"));
}

TEST(ImportTest, SpecialisesShapes) {
  const Variables variables = {{"w", {Weights().type()}}};
  const auto imported =
      Import(TestRegistry(), Layer(), Input("x", {DType::kF32, {5, 64}}),
             {.outputs = {"y"}, .variables = &variables});
  ASSERT_TRUE(IsOk(imported));
  EXPECT_EQ(PrintGraph(*imported->graph, {.origins = false}),
            PrintGraph(*Parse(R"(graph(x: f32[5,64], variable w: f32[64,32]) {
              p = matmul(x, w)
              y = relu(p)
              return y as "y" })")));
}

TEST(ImportTest, NamesWhatIsWrongWithAnInput) {
  const auto import = [](const TensorMap& inputs) {
    return Import(TestRegistry(), Layer(), inputs, {.outputs = {"y"}});
  };
  EXPECT_TRUE(FailsWith(import({}), "input 'x' is missing"));
  EXPECT_TRUE(FailsWith(import(Input("z", {DType::kF32, {5, 64}})),
                        "no input 'z'; it needs 'x'"));
  EXPECT_TRUE(FailsWith(import(Input("x", {DType::kF32, {5, 3}})),
                        "shape [5,3], but the model expects float32[n,64]"));
  EXPECT_TRUE(FailsWith(import(Input("x", {DType::kI64, {5, 64}})), "int64"));
}

TEST(ImportTest, ReportsAllUnsupportedOpsAtOnce) {
  Model model = Layer();
  model.graph.nodes[0].op_type = "Blend";
  model.graph.nodes[1].domain = "org.example";
  EXPECT_TRUE(FailsWith(CheckOpsSupported(TestRegistry(), model, {"y"}),
                        "Blend, org.example.Relu"));
}

}  // namespace
}  // namespace benday
