// Reads sizes, which are formulas over the declared size variables, and lists of them.
#pragma once

#include <string_view>
#include <unordered_map>
#include <vector>

#include "ir/text/lexer.h"
#include "rabbet/size.h"

namespace rabbet::ir {

inline constexpr int max_size_nesting = 64;
inline constexpr int max_size_operators = 1024;

// Reads `open item, item, ... close`, calling `read_item` for each.
template <class ReadItem>
void read_list(Lexer& lexer, std::string_view open, std::string_view close, ReadItem read_item) {
  lexer.expect(open);
  if (lexer.accept(close)) {
    return;
  }
  do {
    read_item();
  } while (lexer.accept(","));
  lexer.expect(close);
}

class SizeReader {
 public:
  explicit SizeReader(Lexer& lexer) : lexer_(lexer) {}

  // False if the name is taken.
  bool declare(std::string_view name, Size variable);

  Size size();
  std::vector<Size> sizes();

 private:
  Size sum(int depth);
  Size product(int depth);
  Size factor(int depth);

  Lexer& lexer_;
  std::unordered_map<std::string_view, Size> variables_;
  int factors_ = 0;  // in the size being read
};

}  // namespace rabbet::ir
