#include "support/hash.h"

#include <fmt/core.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include <array>

namespace rabbet {

std::string content_hash(std::initializer_list<std::string_view> parts) {
  std::array<XXH128_hash_t, 2> chain{};
  for (const std::string_view part : parts) {
    chain[1] = XXH3_128bits(part.data(), part.size());
    chain[0] = XXH3_128bits(chain.data(), sizeof(chain));
  }
  return fmt::format("{:016x}{:016x}", chain[0].high64, chain[0].low64);
}

}  // namespace rabbet
