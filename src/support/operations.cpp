#include "rabbet/operations.h"

#include <array>

namespace rabbet {
namespace {

struct Description {
  std::string_view name;
  int operands;
};

constexpr std::array<Description, static_cast<std::size_t>(MapOp::checked_index) + 1> map_ops{{
    {"cast", 1},
    {"convert", 1},
    {"neg", 1},
    {"abs", 1},
    {"add", 2},
    {"sub", 2},
    {"mul", 2},
    {"div", 2},
    {"rem", 2},
    {"min", 2},
    {"max", 2},
    {"floor", 1},
    {"ceil", 1},
    {"trunc", 1},
    {"round", 1},
    {"sqrt", 1},
    {"rsqrt", 1},
    {"exp", 1},
    {"expm1", 1},
    {"log", 1},
    {"log1p", 1},
    {"sin", 1},
    {"cos", 1},
    {"tanh", 1},
    {"erf", 1},
    {"sigmoid", 1},
    {"pow", 2},
    {"bit_not", 1},
    {"bit_and", 2},
    {"bit_or", 2},
    {"bit_xor", 2},
    {"eq", 2},
    {"ne", 2},
    {"lt", 2},
    {"le", 2},
    {"select", 3},
    {"checked_index", 2},
}};

constexpr std::array<Description, 6> reduce_kinds{
    {{"sum", 1}, {"product", 1}, {"max", 1}, {"min", 1}, {"argmax", 1}, {"argmin", 1}}};

template <class Enum, std::size_t count>
std::optional<Enum> find(const std::array<Description, count>& table, std::string_view name) {
  for (std::size_t i = 0; i < count; ++i) {
    if (table[i].name == name) {
      return static_cast<Enum>(i);
    }
  }
  return std::nullopt;
}

}  // namespace

std::string_view name_of(MapOp op) {
  return map_ops[static_cast<std::size_t>(op)].name;
}

std::string_view name_of(ReduceKind kind) {
  return reduce_kinds[static_cast<std::size_t>(kind)].name;
}

std::optional<MapOp> map_op_named(std::string_view name) {
  return find<MapOp>(map_ops, name);
}

std::optional<ReduceKind> reduce_kind_named(std::string_view name) {
  return find<ReduceKind>(reduce_kinds, name);
}

int operand_count(MapOp op) {
  return map_ops[static_cast<std::size_t>(op)].operands;
}

bool is_comparison(MapOp op) {
  return op >= MapOp::eq && op <= MapOp::le;
}

bool gives_index(ReduceKind kind) {
  return kind == ReduceKind::argmax || kind == ReduceKind::argmin;
}

}  // namespace rabbet
