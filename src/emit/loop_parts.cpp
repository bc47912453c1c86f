#include "emit/loop_parts.h"

#include <map>
#include <utility>

namespace rabbet::emit {
namespace {

// A part with more numbers than this keeps them as literals, since arguments are limited.
constexpr std::size_t most_numbers_passed = 192;

// A part printed with all its numbers as arguments.
struct Pattern {
  std::string text;
  std::vector<Number> numbers;
};

Pattern pattern_of(const PartToEmit& part) {
  Pattern pattern;
  EmitOptions options = part.options;
  options.is_argument = [&](const Number& number) {
    pattern.numbers.push_back(number);
    return true;
  };
  pattern.text = part.configuration + emit_programs(*part.kernel, options).source;
  if (pattern.numbers.size() > most_numbers_passed) {
    for (const Number& number : pattern.numbers) {
      pattern.text += number.bits.varies() ? " ?" : " " + std::to_string(number.bits.value());
    }
  }
  return pattern;
}

// Prints the program that the parts `sharing` have, and gives each of them its arguments.
void add_program(const std::vector<int>& sharing, const std::vector<PartToEmit>& parts,
                 const std::vector<std::vector<Number>>& numbers, EmittedParts& emitted) {
  SharedProgram program{.first_part = sharing.front()};
  const std::vector<Number>& first = numbers[sharing.front()];
  std::vector<bool> is_argument;
  for (std::size_t position = 0; position < first.size(); ++position) {
    bool differs = false;
    for (const int part : sharing) {
      const Number& number = numbers[part][position];
      differs |= number.bits.varies() || first[position].bits.varies() ||
                 number.bits != first[position].bits;
    }
    is_argument.push_back(differs ||
                          (first[position].is_float && first.size() <= most_numbers_passed));
    if (is_argument.back()) {
      program.is_common.push_back(!differs);
    }
  }

  std::size_t next = 0;
  EmitOptions options = parts[sharing.front()].options;
  options.is_argument = [&](const Number&) -> bool { return is_argument[next++]; };
  program.source = emit_programs(*parts[sharing.front()].kernel, options).source;

  for (const int part : sharing) {
    ArgumentWords arguments = ArgumentWords::of(*parts[part].kernel);
    for (std::size_t position = 0; position < first.size(); ++position) {
      if (is_argument[position]) {
        arguments.add_size(numbers[part][position].bits);
      }
    }
    emitted.parts[part] = {static_cast<int>(emitted.programs.size()), std::move(arguments)};
  }
  emitted.programs.push_back(std::move(program));
}

}  // namespace

EmittedParts emit_parts(const std::vector<PartToEmit>& parts) {
  // Ordered by text, so that the order of the parts does not change the source.
  std::map<std::string, std::vector<int>> parts_with_text;
  std::vector<std::vector<Number>> numbers;
  for (int part = 0; part < std::ssize(parts); ++part) {
    Pattern pattern = pattern_of(parts[part]);
    parts_with_text[std::move(pattern.text)].push_back(part);
    numbers.push_back(std::move(pattern.numbers));
  }
  EmittedParts emitted{.parts = std::vector<EmittedPart>(parts.size())};
  for (const auto& [text, sharing] : parts_with_text) {
    add_program(sharing, parts, numbers, emitted);
  }
  return emitted;
}

}  // namespace rabbet::emit
