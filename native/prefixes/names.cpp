#include "names.h"

#include "hash/hash.h"

#include <cstring>

namespace tritforge {

static prefix_name name_of(const void * data, size_t size) {
    prefix_name name;
    memcpy(name.data(), hash_sha256(data, size).data(), name.size());
    return name;
}

named_tokens::named_tokens(const std::string & identity) : names{ name_of(identity.data(), identity.size()) } {}

void named_tokens::push_back(int32_t token) {
    const struct {
        prefix_name before;
        int32_t     token;
    } link = { names.back(), token };
    tokens.push_back(token);
    names.push_back(name_of(&link, sizeof link));
}

}  // namespace tritforge
