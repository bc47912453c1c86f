// What exporting, loading and running a package say about bad input.
#include <gmock/gmock.h>

#include <thread>

#include "driver/cpu_run.h"
#include "driver/registry.h"
#include "error_of.h"
#include "model.h"
#include "package/package_file.h"

namespace rabbet {
namespace {

using test::error_of;
using test::Model;
using testing::AllOf;
using testing::HasSubstr;

const Options untuned{.tune = Tune::off};

// Adds a row of `table` to each row of x, for an even number of rows.
Model lookup() {
  Model model{.input_count = 2, .sizes = {{2, 8}}};
  Graph& g = model.graph;
  const Size rows = g.size_variable("pairs", 3) * 2;
  const Value x = g.input("x", DType::f32, {rows, 8});
  const Value ids = g.input("ids", DType::i64, {rows});
  g.set_origin("embedding", "model.py:7 in forward");
  model.output(g.add(x, g.take(g.input("table", DType::f32, {20, 8}), 0, ids)));
  return model;
}

class Packaged : public testing::Test {
 protected:
  static std::filesystem::path path() {
    static const TemporaryFolder folder;
    std::filesystem::path file = folder.path() / "lookup.rbt";
    if (!std::filesystem::exists(file)) {
      const test::FreshCache cache;
      lookup().write(file, untuned);
    }
    return file;
  }

  std::string error_of_loading(std::string_view bytes) const {
    write_file(scratch(), bytes);
    return error_of([&] { load(scratch()); });
  }

  // Of a whole package whose index says something else.
  template <class Change>
  std::string error_of_loading_with(const Change& change) const {
    package::PackageParts parts{package::PackageFile(path()).index()};
    change(parts.index);
    package::write_package(scratch(), parts);
    return error_of([&] { load(scratch()); });
  }

  std::string error_of_running(const Tensors& inputs) const {
    return error_of([&] { load(path()).run(inputs); });
  }

  std::filesystem::path scratch() const { return folder_.path() / "other.rbt"; }

  const Model model_ = lookup();
  Tensors inputs_ = model_.inputs_at({3});

 private:
  TemporaryFolder folder_;
};

TEST_F(Packaged, AFileThatIsCutOffOrChangedAnywhere) {
  const std::string bytes = read_file(path());
  for (std::size_t at = 0; at < bytes.size(); at += at < 2000 ? 13 : 997) {
    EXPECT_THAT(error_of_loading(bytes.substr(0, at)), HasSubstr("other.rbt is cut off")) << at;
    std::string changed = bytes;
    changed[at] ^= 4;
    EXPECT_THAT(error_of_loading(changed), HasSubstr("other.rbt ")) << at;
  }
  std::string changed = bytes;
  changed[bytes.size() / 2] ^= 1;
  EXPECT_THAT(error_of_loading(changed), HasSubstr("is damaged: its checksum does not match"));
  EXPECT_THAT(error_of_loading(bytes + "x"), HasSubstr("goes on after its last tensor"));
}

TEST_F(Packaged, ANewerFormatOrAnotherKindOfFile) {
  std::string bytes = read_file(path());
  const std::string_view key = R"("rabbet_format":")";
  bytes[bytes.find(key) + key.size()] = '9';
  EXPECT_THAT(error_of_loading(bytes),
              AllOf(HasSubstr("has format 9"), HasSubstr("newer release")));
  EXPECT_THAT(error_of_loading("x = input f32[8]\noutput x\n"), HasSubstr("another kind of file"));
  write_safetensors(scratch(), inputs_);
  EXPECT_THAT(error_of([&] { load(scratch()); }), HasSubstr("is not a package"));
  EXPECT_THAT(error_of([&] { load(scratch().parent_path()); }), HasSubstr("not a regular file"));
}

TEST_F(Packaged, ADeviceThatIsNotHere) {
  EXPECT_THAT(error_of_loading_with([](package::Index& index) { index.processor = "vax"; }),
              HasSubstr("its kernels are for vax"));
  EXPECT_THAT(error_of_loading_with([](package::Index& index) { index.target = "cpu:avx1024"; }),
              HasSubstr("this CPU has no architecture 'avx1024'"));
  const std::string other_gpu =
      driver::make_target("cuda:sm_86", {})->device() ? "cuda:sm_80" : "cuda:sm_86";
  EXPECT_THAT(error_of_loading_with([&](package::Index& index) { index.target = other_gpu; }),
              HasSubstr("is a package for " + other_gpu + ", which cannot run here"));
  inputs_.at("x").on_gpu = true;
  EXPECT_THAT(error_of_running(inputs_), HasSubstr("'x' is on a GPU, but the package is for cpu"));
}

TEST_F(Packaged, InputsThatItDoesNotTake) {
  EXPECT_EQ(error_of_running(model_.inputs_at({9})),
            "the input 'ids' is out of range along axis 0: it is i64[18], and the package takes "
            "i64[4..16]");
  EXPECT_THAT(error_of_running(model_.inputs_at({1})), HasSubstr("out of range"));
  EXPECT_THAT(error_of_running({{"x", inputs_.at("x")}}), HasSubstr("the input 'ids' is missing"));
  EXPECT_THAT(error_of_running({{"y", inputs_.at("x")}}),
              HasSubstr("has no input 'y'; it has 'x', 'ids'"));
  EXPECT_THAT(error_of_running({{"x", inputs_.at("ids")}}), HasSubstr("wrong dtype"));
  inputs_.at("ids").shape = {4};
  EXPECT_THAT(error_of_running(inputs_), HasSubstr("'ids' has the shape [4], but must have [6]"));
  inputs_.at("x").shape = {5, 8};
  EXPECT_THAT(error_of_running(inputs_), HasSubstr("takes steps of 2 from 4"));
}

TEST_F(Packaged, AnIndexOutOfRangeNamesTheLine) {
  static_cast<std::int64_t*>(inputs_.at("ids").data.get())[5] = 20;
  EXPECT_THAT(error_of<IndexError>([&] { load(path()).run(inputs_); }), HasSubstr("model.py:7"));
}

TEST_F(Packaged, ThreadsShareItAndOutliveItsFile) {
  std::filesystem::copy_file(path(), scratch());
  const Package package = load(scratch());
  write_file(scratch(), "replaced");
  std::vector<std::jthread> threads;
  for (int thread = 0; thread < 3; ++thread) {
    threads.emplace_back([&] {
      for (std::int64_t pairs = 2; pairs <= 8; ++pairs) {
        model_.check(package, model_.weights(), {pairs}, 1e-7);
      }
    });
  }
}

TEST_F(Packaged, ExportNamesTheSizesThatNoGraphServes) {
  Exporter exporter(model_.interface(), untuned);
  ExportedGraph graph = model_.exported();
  graph.conditions = {graph.variables[0] - 5};
  exporter.add(graph);
  EXPECT_EQ(exporter.missing_sizes(), std::vector<std::int64_t>{5});
  EXPECT_THAT(error_of([&] { exporter.write(scratch(), model_.weights()); }),
              HasSubstr("no graph serves 1 of the sizes, such as x [10, 8], ids [10]"));
  EXPECT_FALSE(std::filesystem::exists(scratch()));
}

TEST_F(Packaged, ExportFindsTheOneSizeAtWhichAGraphIsWrong) {
  Model model{.input_count = 1, .sizes = {{1, 513}}};
  const Size n = model.graph.size_variable("n", 7);
  const Value x = model.graph.input("x", DType::f32, {n});
  model.output(
      model.graph.add(x, model.graph.slice(model.graph.input("w", DType::f32, {512}), 0, 0, n)));
  EXPECT_THAT(error_of([&] { model.write(scratch(), untuned); }),
              HasSubstr("cannot export for x [513]"));
}

TEST_F(Packaged, ExportRefusesWhatItCannotProveOrRun) {
  Model model = lookup();
  model.sizes = {{1, 1 << 25}};
  EXPECT_THAT(error_of([&] { model.write(scratch(), untuned); }),
              HasSubstr("export checks at most"));
  EXPECT_THAT(error_of([&] { model_.write(scratch(), {.target = "sycl"}); }),
              HasSubstr("the CPU and CUDA"));
  model = lookup();
  model.graph.output(model.graph.inputs().front());
  EXPECT_THAT(error_of([&] { model.write(scratch(), untuned); }),
              HasSubstr("'1' is not a contiguous store"));

  Exporter exporter(model_.interface(), untuned);
  exporter.add(model_.exported());
  EXPECT_THAT(error_of([&] { exporter.write(scratch(), {}); }), HasSubstr("'table' is neither"));
  EXPECT_THAT(error_of([&] {
                exporter.write(scratch(), {{"table", inputs_.at("x")}});
              }),
              HasSubstr("has 192 bytes, but the graph reads 640"));
}

}  // namespace
}  // namespace rabbet
