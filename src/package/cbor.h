// Descriptions as bytes, in CBOR (RFC 8949).
#pragma once

#include <string>
#include <string_view>

#include "support/description.h"

namespace rabbet::package {

std::string to_cbor(const Description& description);

// Throws Error for bytes that `to_cbor` cannot have written.
Description from_cbor(std::string_view bytes);

}  // namespace rabbet::package
