// Which inputs a plan offers for its allocations.
#include <gtest/gtest.h>

#include <set>

#include "driver/cpu_run.h"
#include "runtime/plan.h"

namespace rabbet::test {
namespace {

using Inputs = std::set<int>;

Inputs offered_inputs(const std::string& text) {
  const Options options{.tune = Tune::off, .choices = Choices::templates};
  const auto plan = Function(Graph::from_text(text), options).plan({}, {});
  Inputs inputs;
  for (const runtime::Step& step : dynamic_cast<const runtime::Plan&>(*plan).data().steps) {
    for (const runtime::Offer& offer : step.offers) {
      inputs.insert(offer.input);
    }
  }
  return inputs;
}

std::string after_two_matrices(const std::string& text) {
  return "x = input f32[1, 64, 64]\ny = input f32[1, 64, 64]\n" + text;
}

TEST(InPlace, OnlyAnInputThatIsReadWhereTheResultIsWritten) {
  const FreshCache cache;
  const std::vector<std::pair<std::string, Inputs>> cases{
      {"z = add x, y\noutput z", {0, 1}},
      {"t = permute y [0, 2, 1]\nz = add x, t\noutput z", {0}},
      {"t = permute y [0, 2, 1]\ns = add y, t\nz = add x, s\noutput z", {0}},
      {"r = slice y axis=1 extent=1\ne = expand r [1, 64, 64]\nz = add x, e\noutput z", {0}},
      {"z = add x, y\noutput z, y", {0}},
      {"s = add x, y\nz = cast s bf16\noutput z", {}},
      {"w = input f32[1, 64, 64]\np = contract x, w\nz = mul p, y\noutput z", {1}},
      {"p = contract x, y\nz = mul p, x\noutput z", {}},
      // One sweep stores the result and feeds the sums.
      {"w = input f32[1, 64, 64]\np = contract x, w\nz = mul p, y\ns = sum z axes=[1]\noutput z, s",
       {1}},
      {"z = mul x, y\ns = sum z axes=[1]\noutput z, s", {0, 1}},
      // The second sweep may load the elements again.
      {"m = max x axes=[2]\ne = expand m [1, 64, 64]\nd = sub x, e\nz = mul d, y\noutput z", {}}};
  for (const auto& [text, expected] : cases) {
    EXPECT_EQ(offered_inputs(after_two_matrices(text)), expected) << text;
  }
}

}  // namespace
}  // namespace rabbet::test
