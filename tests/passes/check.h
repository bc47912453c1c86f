// What the tests of passes assert: the text that comes out, and that no value has changed.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "ir/graph.h"

namespace rabbet::passes {

using PassFunction = std::function<ir::Graph(ir::Graph)>;

// The graph's text with its nodes in an order that depends only on what they read.
std::string canonical_text(ir::Graph graph);

// Interprets both on random inputs. Each result of a call is a copy of its first operand.
void expect_same_values(const ir::Graph& before, const ir::Graph& after, std::uint64_t seed = 1);

// The pass turns `before` into `after`, apart from names and order, and keeps its values.
void expect_rewrite(const PassFunction& pass, const std::string& before, const std::string& after);
void expect_unchanged(const PassFunction& pass, const std::string& text);

// The nodes whose operation has this name.
int count_nodes(const ir::Graph& graph, std::string_view operation);

}  // namespace rabbet::passes
