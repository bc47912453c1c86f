#include "ir/layout.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <random>

namespace rabbet::ir {
namespace {

using Numbers = std::vector<std::int64_t>;

std::optional<Layout> reshaped(const Layout& layout, Shape shape) {
  return apply_view(layout, {Reshape{std::move(shape)}});
}

// "copies", or the strides of the alias.
std::string outcome(const std::optional<Layout>& layout) {
  return layout ? to_string(layout->strides) : "copies";
}

TEST(Layout, ReshapesOfAnExpandedTensor) {
  const Layout expanded{{4, 5, 6}, {5, 1, 0}, 0};
  EXPECT_EQ(outcome(reshaped(expanded, {20, 6})), "[1, 0]");
  EXPECT_EQ(outcome(reshaped(expanded, {4, 5, 2, 3})), "[5, 1, 0, 0]");
  EXPECT_EQ(outcome(reshaped(expanded, {40, 3})), "copies");
  EXPECT_EQ(outcome(reshaped(expanded, {4, 30})), "copies");
  EXPECT_EQ(outcome(reshaped({{4, 5, 6}, {1, 0, 0}, 0}, {4, 30})), "[1, 0]");
  EXPECT_EQ(outcome(apply_view(expanded, {Slice{2, 1, 2, 2}})), "[5, 1, 0]");
}

TEST(Layout, ReshapesOfASlice) {
  const Layout sliced = apply_view(contiguous_layout({2, 3, 5}), {Slice{1, 1, 2, 1}}).value();
  EXPECT_EQ(outcome(reshaped(sliced, {2, 10})), "[15, 1]");
  EXPECT_EQ(reshaped(sliced, {2, 10}).value().offset, 5);
  EXPECT_EQ(outcome(reshaped(sliced, {4, 5})), "copies");
}

TEST(Layout, HeadsOfAPackedProjectionAlias) {
  const Layout keys =
      apply_view(contiguous_layout({16, 128, 3072}), {Slice{2, 1024, 1024, 1}}).value();
  const Layout heads =
      apply_view(reshaped(keys, {16, 128, 16, 64}).value(), {Permute{{0, 2, 1, 3}}}).value();
  EXPECT_EQ(outcome(heads), "[393216, 64, 3072, 1]");
  EXPECT_EQ(heads.offset, 1024);
}

TEST(Layout, AxesOfExtentOneOrZeroNeverBlockAnAlias) {
  EXPECT_EQ(outcome(reshaped({{2, 1, 3, 1}, {3, 77, 1, 13}, 0}, {6})), "[1]");
  EXPECT_TRUE(reshaped({{2, 0, 3}, {1, 77, 5}, 0}, {6, 0}));
  EXPECT_TRUE(same_places({{1, 3}, {9, 1}, 2}, {{1, 3}, {3, 1}, 2}));
  EXPECT_FALSE(same_places({{1, 3}, {3, 1}, 2}, {{1, 3}, {3, 1}, 1}));
}

TEST(Layout, StridesVaryOnlyWhereTheyDependOnAVaryingExtent) {
  const Size n = Size::varying(5);
  const Layout heads = reshaped(contiguous_layout({2, n, 12}), {2, n, 3, 4}).value();
  EXPECT_TRUE(heads.strides[0].varies());
  EXPECT_FALSE(heads.strides[1].varies());
  EXPECT_FALSE(heads.strides[2].varies());
}

TEST(Layout, OrdersAxes) {
  EXPECT_EQ(axes_by_stride({1, 12, 1, 4}), (std::vector{1, 3, 0, 2}));
  EXPECT_EQ(inverse_permutation({1, 3, 0, 2}), (std::vector{2, 0, 3, 1}));
}

// The oracle knows a tensor only as the place of each element, in row-major order.
struct Places {
  Numbers shape;
  Numbers places;
};

Numbers numbers(const std::vector<Size>& sizes) {
  Numbers result;
  for (const Size& size : sizes) {
    result.push_back(size.value());
  }
  return result;
}

std::int64_t count_of(const Numbers& shape) {
  return std::accumulate(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies<>());
}

template <class PlaceOf>
Places tabulate(const Numbers& shape, PlaceOf place_of) {
  Places result{shape, {}};
  for (std::int64_t element = 0; element < count_of(shape); ++element) {
    Numbers at(shape.size());
    std::int64_t rest = element;
    for (std::size_t axis = shape.size(); axis-- > 0; rest /= shape[axis]) {
      at[axis] = rest % shape[axis];
    }
    result.places.push_back(place_of(at));
  }
  return result;
}

std::int64_t place_at(const Places& tensor, const Numbers& at) {
  std::int64_t element = 0;
  for (std::size_t axis = 0; axis < at.size(); ++axis) {
    element = element * tensor.shape[axis] + at[axis];
  }
  return tensor.places[element];
}

Places places_of(const Layout& layout) {
  const Numbers strides = numbers(layout.strides);
  return tabulate(numbers(layout.shape), [&](const Numbers& at) {
    return std::inner_product(at.begin(), at.end(), strides.begin(), layout.offset.value());
  });
}

Places viewed(const Places& from, const Reshape& reshape) {
  return {numbers(reshape.shape), from.places};
}

Places viewed(const Places& from, const Permute& permute) {
  Numbers shape;
  for (const int axis : permute.axes) {
    shape.push_back(from.shape[axis]);
  }
  return tabulate(shape, [&](const Numbers& at) {
    Numbers source(at.size());
    for (std::size_t axis = 0; axis < at.size(); ++axis) {
      source[permute.axes[axis]] = at[axis];
    }
    return place_at(from, source);
  });
}

Places viewed(const Places& from, const Expand& expand) {
  return tabulate(numbers(expand.shape), [&](Numbers at) {
    for (std::size_t axis = 0; axis < at.size(); ++axis) {
      at[axis] %= from.shape[axis];
    }
    return place_at(from, at);
  });
}

Places viewed(const Places& from, const Slice& slice) {
  Numbers shape = from.shape;
  shape[slice.axis] = slice.extent.value();
  return tabulate(shape, [&](Numbers at) {
    at[slice.axis] = slice.start.value() + at[slice.axis] * slice.step.value();
    return place_at(from, at);
  });
}

Places viewed(const Places& /*from*/, const AsStrided& /*view*/) {
  throw std::logic_error("chains have no as_strided");
}

// The only strides that could describe a tensor are its first steps along each axis.
bool some_strides_describe(const Places& tensor) {
  if (tensor.places.empty()) {
    return true;
  }
  Layout candidate{{tensor.shape.begin(), tensor.shape.end()}, {}, tensor.places.front()};
  for (std::size_t axis = 0; axis < tensor.shape.size(); ++axis) {
    Numbers step(tensor.shape.size(), 0);
    step[axis] = tensor.shape[axis] > 1 ? 1 : 0;
    candidate.strides.emplace_back(place_at(tensor, step) - tensor.places.front());
  }
  return places_of(candidate).places == tensor.places;
}

class Chains {
 public:
  explicit Chains(unsigned seed) : engine_(seed) {}

  int below(std::int64_t limit) { return static_cast<int>(engine_() % limit); }

  // With gaps, an offset, zero strides, overlaps and odd strides on axes of extent 1.
  Layout input() {
    const int rank = below(5);
    Layout layout{Shape(rank), Strides(rank), below(7)};
    std::int64_t dense = 1 + below(4) / 3;
    for (const int axis : below(3) == 0 ? permutation(rank) : innermost_first(rank)) {
      const std::int64_t extent = below(60) == 0 ? 0 : 1 + below(6);
      layout.shape[axis] = extent;
      if (extent == 1 || below(12) == 0) {
        layout.strides[axis] = below(50);
      } else if (below(6) > 0) {
        layout.strides[axis] = dense;
        dense = dense * extent + (below(5) == 0 ? below(4) : 0);
      }
    }
    return layout;
  }

  View view(const Shape& shape) {
    const int kind = shape.empty() ? 0 : below(6);
    if (kind < 3) {
      return {reshape(element_count(shape).value())};
    }
    if (kind == 3) {
      return {Permute{permutation(static_cast<int>(shape.size()))}};
    }
    return kind == 4 ? View{expand(shape)} : View{slice(shape)};
  }

 private:
  static std::vector<int> innermost_first(int rank) {
    std::vector<int> axes(rank);
    std::iota(axes.rbegin(), axes.rend(), 0);
    return axes;
  }

  std::vector<int> permutation(int rank) {
    std::vector<int> axes = innermost_first(rank);
    for (int i = 1; i < rank; ++i) {
      std::swap(axes[i], axes[below(i + 1)]);
    }
    return axes;
  }

  Reshape reshape(std::int64_t count) {
    Shape shape(count == 1 ? below(3) : 1 + below(5), Size(1));
    const auto give = [&](std::int64_t factor) {
      Size& extent = shape[below(std::ssize(shape))];
      extent = extent * factor;
    };
    if (count == 0) {
      give(0);
      give(3);
    }
    for (std::int64_t factor = 2; count > 1; ++factor) {
      for (; count % factor == 0; count /= factor) {
        give(factor);
      }
    }
    return {shape};
  }

  Expand expand(Shape shape) {
    for (Size& extent : shape) {
      if (extent == 1 && element_count(shape) < 200) {
        extent = 1 + below(4);
      }
    }
    return {shape};
  }

  Slice slice(const Shape& shape) {
    const int axis = below(std::ssize(shape));
    const std::int64_t whole = shape[axis].value();
    if (whole == 0 || below(40) == 0) {
      return {axis, 0, 0, 1};
    }
    const std::int64_t start = below(2) == 0 ? 0 : below(whole);
    const std::int64_t step = 1 + below(3);
    const std::int64_t most = (whole - start + step - 1) / step;
    return {axis, start, below(2) == 0 ? most : 1 + below(most), step};
  }

  std::mt19937 engine_;
};

void check_extent_and_overlap(const Layout& layout, Numbers places) {
  std::sort(places.begin(), places.end());
  EXPECT_EQ(span(layout).value(), places.empty() ? 0 : places.back() - places.front() + 1);
  if (std::adjacent_find(places.begin(), places.end()) != places.end()) {
    EXPECT_TRUE(may_overlap_itself(layout));
  }
}

TEST(Layout, RandomChainsAliasExactlyWhenSomeStridesDescribeThem) {
  int aliases = 0;
  int copies = 0;
  for (unsigned seed = 0; seed < 10000; ++seed) {
    Chains chains(seed);
    Layout layout = chains.input();
    Places truth = places_of(layout);
    for (int steps = 1 + chains.below(8); steps > 0; --steps) {
      const View view = chains.view(layout.shape);
      truth = std::visit([&](const auto& how) { return viewed(truth, how); }, view.how);
      const std::optional<Layout> result = apply_view(layout, view);
      ASSERT_EQ(result.has_value(), some_strides_describe(truth)) << "seed " << seed;
      if (result) {
        ++aliases;
        layout = *result;
        ASSERT_EQ(numbers(layout.shape), truth.shape) << "seed " << seed;
        ASSERT_EQ(places_of(layout).places, truth.places) << "seed " << seed;
        check_extent_and_overlap(layout, truth.places);
      } else {
        ++copies;
        layout = contiguous_layout({truth.shape.begin(), truth.shape.end()});
        truth = places_of(layout);
      }
    }
  }
  EXPECT_GT(aliases, 30000);
  EXPECT_GT(copies, 2000);
}

}  // namespace
}  // namespace rabbet::ir
