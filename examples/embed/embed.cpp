// Embeds a batch of sentences with the package that export_minilm.py writes: `embed minilm.rbt`.
#include <rabbet/error.h>
#include <rabbet/package.h>

#include <algorithm>
#include <iostream>
#include <numeric>
#include <vector>

struct Sentence {
  const char* text;
  std::vector<std::int64_t> tokens;  // as the model's tokenizer gives them
};

rabbet::Tensor embed(const rabbet::Package& package, const std::vector<Sentence>& sentences) {
  std::size_t length = 0;
  for (const Sentence& sentence : sentences) {
    length = std::max(length, sentence.tokens.size());
  }
  std::vector<std::int64_t> tokens(sentences.size() * length);
  std::vector<std::int64_t> mask(tokens.size());
  for (std::size_t row = 0; row < sentences.size(); ++row) {
    std::ranges::copy(sentences[row].tokens, &tokens[row * length]);
    std::fill_n(&mask[row * length], sentences[row].tokens.size(), 1);
  }
  const std::vector<std::int64_t> shape{std::ssize(sentences), static_cast<std::int64_t>(length)};
  return package
      .run({{"tokens", rabbet::borrow(rabbet::DType::i64, shape, tokens.data())},
            {"mask", rabbet::borrow(rabbet::DType::i64, shape, mask.data())}})
      .at("embeddings");
}

int main(int count, char** arguments) try {
  if (count != 2) {
    std::cerr << "usage: embed PACKAGE\n";
    return 2;
  }
  const std::vector<Sentence> sentences{
      {"A cat sleeps on the sofa.", {101, 1037, 4937, 25126, 2006, 1996, 10682, 1012, 102}},
      {"The kitten is napping.", {101, 1996, 18401, 2003, 18996, 4691, 1012, 102}},
      {"Interest rates rose again.", {101, 3037, 6165, 3123, 2153, 1012, 102}},
  };
  const rabbet::Tensor embeddings = embed(rabbet::load(arguments[1]), sentences);

  // Each row has a length of 1, so a dot product is a cosine.
  const auto* first = static_cast<const float*>(embeddings.data.get());
  const std::int64_t width = embeddings.shape[1];
  const float* row = first;
  for (const Sentence& sentence : sentences) {
    std::cout << std::inner_product(first, first + width, row, 0.0) << '\t' << sentence.text
              << '\n';
    row += width;
  }
  return 0;
} catch (const rabbet::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
