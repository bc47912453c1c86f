#include "ir/products.h"

#include <algorithm>
#include <iterator>

namespace rabbet::ir {

bool is_eight_bit_product(const Graph& graph, const Node& node) {
  return node.as<Contract>() != nullptr && byte_size(graph.dtype(node.operands[0])) == 1;
}

std::vector<ValueId> scales_of(const Node& product, std::size_t member) {
  const auto& contract = std::get<Contract>(product.operation);
  if (!contract.scaled) {
    return {};
  }
  const std::size_t left = 1 + contract.dtypes.size();
  return {product.operands[left], product.operands[left + 1 + member]};
}

Node member_of(const Node& product, std::size_t member) {
  Contract contract = std::get<Contract>(product.operation);
  contract.dtypes = {contract.dtypes[member]};
  std::vector<ValueId> operands{product.operands[0], product.operands[1 + member]};
  std::ranges::copy(scales_of(product, member), std::back_inserter(operands));
  if (contract.segmented != Segmented::none) {
    operands.push_back(product.operands.back());
  }
  return {std::move(contract), std::move(operands), {}, product.origin};
}

Node join_members(const std::vector<Node>& members) {
  const Node& first = members.front();
  Contract contract = std::get<Contract>(first.operation);
  contract.dtypes.clear();
  std::vector<ValueId> operands{first.operands[0]};
  for (const Node& member : members) {
    contract.dtypes.push_back(std::get<Contract>(member.operation).dtypes.front());
    operands.push_back(member.operands[1]);
  }
  if (contract.scaled) {
    operands.push_back(scales_of(first, 0).front());
    for (const Node& member : members) {
      operands.push_back(scales_of(member, 0).back());
    }
  }
  if (contract.segmented != Segmented::none) {
    operands.push_back(first.operands.back());
  }
  return {std::move(contract), std::move(operands), {}, first.origin};
}

}  // namespace rabbet::ir
