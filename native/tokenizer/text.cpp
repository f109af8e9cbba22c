#include "tokenizer/text.h"

#include "loader/refusals.h"
#include "unicode-data.h"
#include "unicode.h"

#include <algorithm>
#include <cstdlib>

namespace tritforge {
namespace {

constexpr char32_t last_code_point = 0x10FFFF;
constexpr char32_t raw_byte_base   = 0xDC00;

const struct {
    std::string_view name;
    const char *     ranges;  // hexadecimal, as in "41-5a b5 "
} unicode_classes[] = {
#include "tokenizer/unicode_ranges.inc"
};

bool is_category(std::string_view name) {
    return name.size() == 2;
}

// The length of the well-formed character that `bytes` starts with, or 0.
size_t decode_one(std::string_view bytes, char32_t & c) {
    constexpr char32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};

    c = static_cast<unsigned char>(bytes[0]);
    if (c < 0x80) {
        return 1;
    }
    const size_t length = c < 0xE0 ? 2 : c < 0xF0 ? 3 : 4;
    if (c < 0xC0 || c > 0xF4 || length > bytes.size()) {
        return 0;
    }
    c &= 0x7F >> length;
    for (size_t i = 1; i < length; ++i) {
        if ((bytes[i] & 0xC0) != 0x80) {
            return 0;
        }
        c = c << 6 | (bytes[i] & 0x3F);
    }
    return c < smallest[length] || c > last_code_point || (c >= 0xD800 && c <= 0xDFFF) ? 0 : length;
}

}  // namespace

text decode_utf8(std::string_view bytes) {
    text characters;
    while (!bytes.empty()) {
        char32_t     c;
        const size_t length = decode_one(bytes, c);
        characters += length ? c : raw_byte_base + static_cast<unsigned char>(bytes[0]);
        bytes.remove_prefix(length ? length : 1);
    }
    return characters;
}

std::string encode_utf8(text_view characters) {
    std::string bytes;
    for (const char32_t c : characters) {
        if (c < 0x80 || (c & ~0xFFu) == raw_byte_base) {
            bytes += static_cast<char>(c);
        } else {
            bytes += unicode_cpt_to_utf8(c);
        }
    }
    return bytes;
}

char_set::char_set(char32_t first, char32_t last) : ranges{{first, last}} {
    normalise();
}

char_set char_set::named(const std::string & name) {
    char_set found, assigned(0xD800, 0xDFFF);
    const bool with_unassigned = name == "C" || name == "Cn";
    for (const auto & entry : unicode_classes) {
        const bool wanted = entry.name == name || (is_category(entry.name) && entry.name.substr(0, 1) == name);
        if (!wanted && !(with_unassigned && is_category(entry.name))) {
            continue;
        }
        for (const char * at = entry.ranges; *at;) {
            char *         end;
            const char32_t first = std::strtoul(at, &end, 16);
            const char32_t last  = *end == '-' ? std::strtoul(end + 1, &end, 16) : first;
            (wanted ? found : assigned).ranges.emplace_back(first, last);
            at = end + 1;
        }
    }
    found.normalise();
    if (with_unassigned) {
        assigned.normalise();
        found.add(assigned.complement());
    }
    if (found.ranges.empty()) {
        refuse_file(refusal::PATTERN, "the tokenizer uses \\p{" + name + "}, which is not supported");
    }
    return found;
}

void char_set::add(const char_set & other) {
    ranges.insert(ranges.end(), other.ranges.begin(), other.ranges.end());
    normalise();
}

char_set char_set::complement() const {
    char_set result;
    char32_t next = 0;
    for (const auto & [first, last] : ranges) {
        if (first > next) {
            result.ranges.emplace_back(next, first - 1);
        }
        next = last + 1;
    }
    if (next <= last_code_point) {
        result.ranges.emplace_back(next, last_code_point);
    }
    result.normalise();
    return result;
}

char_set char_set::in_any_case() const {
    char_set result = *this;
    // Twice, because the long s reaches s only through S.
    for (int round = 0; round < 2; ++round) {
        const char_set known = result;
        for (const auto * mapping : {&unicode_map_lowercase, &unicode_map_uppercase}) {
            for (const auto & [from, to] : *mapping) {
                const bool turkish_i = from == 0x130 || from == 0x131;  // folds to no other letter
                if (!turkish_i && known.contains(from) != known.contains(to)) {
                    const char32_t missing = known.contains(from) ? to : from;
                    result.ranges.emplace_back(missing, missing);
                }
            }
        }
        result.normalise();
    }
    return result;
}

void char_set::normalise() {
    std::sort(ranges.begin(), ranges.end());
    size_t kept = 0;
    for (const auto & range : ranges) {
        if (kept && range.first <= ranges[kept - 1].second + 1) {
            ranges[kept - 1].second = std::max(ranges[kept - 1].second, range.second);
        } else {
            ranges[kept++] = range;
        }
    }
    ranges.resize(kept);
    for (char32_t c = 0; c < latin1.size(); ++c) {
        latin1[c] = search(c);
    }
}

bool char_set::search(char32_t c) const {
    const auto range = std::partition_point(ranges.begin(), ranges.end(), [c](auto r) { return r.second < c; });
    return range != ranges.end() && range->first <= c;
}

}  // namespace tritforge
