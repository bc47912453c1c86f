// For libFuzzer: any text is either refused with an Error, or is a graph whose own text
// round-trips.
#include <cstddef>
#include <cstdint>

#include "ir/text.h"
#include "ir/verify.h"
#include "support/fail.h"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name for it
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace rabbet;
  ir::Graph graph;
  try {
    graph = ir::from_text({reinterpret_cast<const char*>(data), size});
  } catch (const Error&) {
    return 0;
  }
  ir::verify(graph);
  for (const ir::TextMode mode : {ir::TextMode::full, ir::TextMode::key}) {
    const std::string text = ir::to_text(graph, mode);
    expect(ir::to_text(ir::from_text(text), mode) == text, "printed text reads back the same");
  }
  expect(graph.nodes().empty() || !ir::to_text(graph, ir::TextMode::tuning_key).empty(),
         "a graph has a tuning key");
  return 0;
}
