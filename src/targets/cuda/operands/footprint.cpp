#include "targets/cuda/operands/footprint.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

namespace rabbet::cuda {
namespace {

constexpr int widest_piece_bytes = 16;
constexpr std::int64_t farthest_piece = std::int64_t{1} << 30;

// The offset of one lane of a whole run, with the run's number as the column.
ir::Index offset_of_lane(const ir::Index& offset, int width, int lane) {
  const std::optional<Size> columns = offset.range_of(ir::column_variable);
  if (!columns) {
    return offset;
  }
  const ir::Index run = ir::Index::variable(ir::column_variable, max(*columns / width, Size(1)));
  return offset.substitute(ir::column_variable, run * width + Size(lane));
}

std::optional<std::vector<std::int64_t>> distances_from_first(const ir::Index& offset, int width) {
  const ir::Index first = offset_of_lane(offset, width, 0);
  std::vector<std::int64_t> distances;
  for (int lane = 0; lane < width; ++lane) {
    const ir::Index own = offset_of_lane(offset, width, lane);
    const Size distance = own.constant() - first.constant();
    if (distance < 0 || distance > farthest_piece || own != first + distance) {
      return std::nullopt;
    }
    distances.push_back(distance.value());
  }
  return distances;
}

bool is_multiple(const ir::Index& index, int length) {
  const auto divides_term = [&](const ir::Term& term) { return divides(length, term.factor); };
  return divides(length, index.constant()) && std::ranges::all_of(index.terms(), divides_term);
}

// Whether the elements fill whole pieces of this length.
bool fills_pieces(const std::set<std::int64_t>& elements, int length) {
  return std::ranges::all_of(elements, [&](std::int64_t element) {
    return elements.contains(element / length * length + (element + 1) % length);
  });
}

}  // namespace

std::string Footprint::text() const {
  return fmt::format("operands::Footprint<{}, operands::Numbers<{}>, operands::Numbers<{}>>",
                     length, fmt::join(starts, ", "), fmt::join(places, ", "));
}

std::optional<Footprint> find_footprint(const ir::Index& offset, const ir::KernelBuffer& buffer,
                                        int width) {
  const auto distances = ir::is_static(offset) ? distances_from_first(offset, width) : std::nullopt;
  if (!distances) {
    return std::nullopt;
  }
  const std::set<std::int64_t> elements(distances->begin(), distances->end());
  const ir::Index first = offset_of_lane(offset, width, 0);
  Footprint footprint{.element_bytes = byte_size(buffer.dtype)};
  int length =
      std::max(std::min(buffer.alignment, widest_piece_bytes) / footprint.element_bytes, 1);
  while (length > 1 && !(fills_pieces(elements, length) && is_multiple(first, length))) {
    length /= 2;
  }
  footprint.length = length;
  std::ranges::copy_if(elements, std::back_inserter(footprint.starts),
                       [&](std::int64_t element) { return element % length == 0; });
  for (const std::int64_t distance : *distances) {
    footprint.places.push_back(std::distance(elements.begin(), elements.find(distance)));
  }
  return footprint;
}

}  // namespace rabbet::cuda
