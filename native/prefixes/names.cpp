#include "names.h"

#include "hash/hash.h"

#include <cstring>

namespace tritforge {

static prefix_name name_of(const void * data, size_t size) {
    prefix_name name;
    memcpy(name.data(), hash_sha256(data, size).data(), name.size());
    return name;
}

static position of_text(int32_t at) { return { at, at, at, at }; }

named_tokens::named_tokens(const std::string & identity) : names{ name_of(identity.data(), identity.size()) } {}

void named_tokens::push_back(int32_t token) {
    const struct {
        prefix_name before;
        int32_t     token;
    } link = { names.back(), token };
    tokens.push_back(token);
    names.push_back(name_of(&link, sizeof link));
    places.push_back(of_text(places.back()[0] + 1));
}

void named_tokens::push_picture(const std::string & id, const std::vector<position> & of_tokens, int32_t next) {
    picture_starts[size() + (int) of_tokens.size()] = size();
    places.pop_back();
    for (const position & place : of_tokens) {
        const std::string link = std::string(names.back().begin(), names.back().end()) + std::string((const char *) &place, sizeof place) + id;
        names.push_back(name_of(link.data(), link.size()));
        int32_t token;
        memcpy(&token, names.back().data(), sizeof token);
        tokens.push_back(token | INT32_MIN);
        places.push_back(place);
    }
    places.push_back(of_text(next));
}

int named_tokens::whole(int count) const {
    const auto picture = picture_starts.upper_bound(count);
    return picture != picture_starts.end() && picture->second < count ? picture->second : count;
}

}  // namespace tritforge
