#pragma once

#include <cstdlib>
#include <cstring>

namespace tritforge {

// Our parent lists the sources of drafts in a variable: "ngrams", and "block" for the model's draft block.
inline bool drafts_from(const char * source) {
    const char * sources = std::getenv("TRITFORGE_DRAFTS");
    return sources && std::strstr(sources, source);
}

}  // namespace tritforge
