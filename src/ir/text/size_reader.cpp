#include "ir/text/size_reader.h"

#include "support/fail.h"

namespace rabbet::ir {

bool SizeReader::declare(std::string_view name, Size variable) {
  return name != "min" && name != "max" && variables_.emplace(name, std::move(variable)).second;
}

Size SizeReader::size() {
  factors_ = 0;
  return sum(0);
}

std::vector<Size> SizeReader::sizes() {
  std::vector<Size> result;
  read_list(lexer_, "[", "]", [&] { result.push_back(size()); });
  return result;
}

Size SizeReader::sum(int depth) {
  Size result = product(depth);
  while (lexer_.at("+") || lexer_.at("-")) {
    const bool adds = lexer_.at("+");
    lexer_.advance();
    const Size right = product(depth);
    result = adds ? result + right : result - right;
  }
  return result;
}

Size SizeReader::product(int depth) {
  Size result = factor(depth);
  while (lexer_.at("*") || lexer_.at("/") || lexer_.at("%")) {
    const char symbol = lexer_.token().text.front();
    lexer_.advance();
    const Size right = factor(depth);
    if (symbol == '*') {
      result = result * right;
    } else {
      result = symbol == '/' ? result / right : result % right;
    }
  }
  return result;
}

Size SizeReader::factor(int depth) {
  if (depth > max_size_nesting) {
    fail("a size may nest at most {} deep", max_size_nesting);
  }
  if (lexer_.accept("(")) {
    Size inner = sum(depth + 1);
    lexer_.expect(")");
    return inner;
  }
  if (lexer_.at("min") || lexer_.at("max")) {
    const bool least = lexer_.name("min or max") == "min";
    lexer_.expect("(");
    const Size a = sum(depth + 1);
    lexer_.expect(",");
    const Size b = sum(depth + 1);
    lexer_.expect(")");
    return least ? min(a, b) : max(a, b);
  }
  if (factors_++ > max_size_operators) {
    fail("a size may have at most {} operators", max_size_operators);
  }
  if (lexer_.accept("~")) {
    return Size::varying(lexer_.integer());
  }
  if (lexer_.token().kind != Token::Kind::name) {
    return lexer_.integer();
  }
  const std::string_view name = lexer_.token().text;
  const auto found = variables_.find(name);
  if (found == variables_.end()) {
    fail("there is no size variable '{0}'; declare it first, as in 'size {0} = 8'", name);
  }
  lexer_.advance();
  return found->second;
}

}  // namespace rabbet::ir
