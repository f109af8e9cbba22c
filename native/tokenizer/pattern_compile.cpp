// Parses a pattern straight into code. Targets are relative, so a fragment can be copied anywhere.
#include "tokenizer/pattern.h"

#include "loader/refusals.h"

#include <algorithm>
#include <cctype>

namespace tritforge {
namespace {

constexpr size_t max_source       = 1 << 14;
constexpr size_t max_instructions = 1 << 12;
constexpr int    max_depth        = 31;
constexpr int    max_count        = 1000;
constexpr int    unbounded        = -1;

struct fragment {
    std::vector<instruction> code;
    bool                     may_be_empty = true;

    int size() const { return static_cast<int>(code.size()); }

    void emit(instruction::code op, int target = 0) { code.push_back({op, 0, target}); }

    void append(const fragment & other) {
        code.insert(code.end(), other.code.begin(), other.code.end());
        may_be_empty = may_be_empty && other.may_be_empty;
        if (code.size() > max_instructions) {
            refuse_file(refusal::PATTERN, "a tokenizer pattern is too large once its repeats are written out");
        }
    }
};

fragment enclose(instruction::code op, const fragment & body) {
    fragment result;
    result.emit(op, body.size() + 2);
    result.append(body);
    result.emit(instruction::accept);
    result.may_be_empty = op != instruction::atomic || body.may_be_empty;
    return result;
}

// Chooses between the code that follows and skipping `length` instructions of it.
void emit_choice(fragment & out, int length, bool lazy) {
    if (lazy) {
        out.emit(instruction::fork, 2);
    }
    out.emit(lazy ? instruction::jump : instruction::fork, length + 1);
}

fragment repeat(const fragment & body, int least, int most, bool lazy) {
    const int step = body.size() + (lazy ? 2 : 1);
    fragment  result;
    for (int i = 0; i < least; ++i) {
        result.append(body);
    }
    if (most == unbounded) {
        emit_choice(result, body.size() + 1, lazy);
        result.append(body);
        result.emit(instruction::jump, -step);
    }
    for (int left = most - least; left > 0; --left) {
        emit_choice(result, (left - 1) * step + body.size(), lazy);
        result.append(body);
    }
    result.may_be_empty = least == 0 || body.may_be_empty;
    return result;
}

// Every anchor is a look-around in disguise.
const char32_t * anchor_definition(text_view name) {
    return name == U"\\A" ? UR"((?<![\s\S]))" :
           name == U"\\z" ? UR"((?![\s\S]))" :
           name == U"\\Z" ? UR"((?=\n?\z))" :
           name == U"\\b" ? UR"((?<=\w)(?!\w)|(?<!\w)(?=\w))" :
           name == U"\\B" ? UR"((?!\b))" :
           name == U"^"   ? UR"(\A|(?<=\n)(?!\z))" :
           name == U"$"   ? UR"((?![^\n]))" :
                            nullptr;
}

struct context {
    bool ignore_case = false;
    bool backwards   = false;
    int  depth       = 0;
};

class parser {
public:
    parser(text_view source, std::vector<char_set> & sets) : source(source), sets(sets) {}

    fragment whole() {
        context outer;
        outer.ignore_case     = skip(U"(?i)");
        const fragment result = alternatives(outer);
        if (!done()) {
            refuse("an unmatched )");
        }
        return result;
    }

private:
    text_view               source;
    std::vector<char_set> & sets;
    size_t                  at = 0;

    [[noreturn]] void refuse(const std::string & what) const {
        refuse_file(refusal::PATTERN, "the tokenizer pattern " + encode_utf8(source.substr(0, 200)) + " has " + what +
                                      " near character " + std::to_string(at));
    }

    // Names the construct that began at `start` and has just been read.
    [[noreturn]] void refuse(const std::string & what, size_t start) const {
        refuse(what + " " + encode_utf8(source.substr(start, at - start)));
    }

    bool done() const { return at == source.size(); }

    bool sees(text_view prefix) const { return source.substr(at, prefix.size()) == prefix; }

    bool skip(text_view prefix) {
        const bool found = sees(prefix);
        at += found ? prefix.size() : 0;
        return found;
    }

    char32_t next() {
        if (done()) {
            refuse("an unexpected end");
        }
        return source[at++];
    }

    void close(text_view opening, text_view closing) {
        if (!skip(closing)) {
            refuse("an unclosed " + encode_utf8(opening));
        }
    }

    // Up to `width` digits; -1 if there is none.
    int number(size_t base, int width) {
        int value = -1;
        for (; width > 0 && !done() && source[at] < 0x80; --width, ++at) {
            const size_t digit = std::string_view("0123456789abcdef", base).find(std::tolower(source[at]));
            if (digit == std::string_view::npos) {
                break;
            }
            value = std::max(value, 0) * base + digit;
        }
        return value;
    }

    context deeper(context outer) const {
        if (++outer.depth > max_depth) {
            refuse("too much nesting");
        }
        return outer;
    }

    fragment alternatives(context inside) {
        fragment         result;
        std::vector<int> exits;
        bool             may_be_empty = false;
        for (bool more = true; more;) {
            const fragment branch = sequence(inside);
            may_be_empty |= branch.may_be_empty;
            more = skip(U"|");
            if (more) {
                result.emit(instruction::fork, branch.size() + 2);
            }
            result.append(branch);
            if (more) {
                exits.push_back(result.size());
                result.emit(instruction::jump);
            }
        }
        for (const int exit : exits) {
            result.code[exit].target = result.size() - exit;
        }
        result.may_be_empty = may_be_empty;
        return result;
    }

    fragment sequence(context inside) {
        fragment result;
        while (!done() && !sees(U"|") && !sees(U")")) {
            fragment item = quantified(atom(inside));
            if (inside.backwards) {
                std::swap(item, result);
            }
            result.append(item);
        }
        return result;
    }

    fragment quantified(fragment body) {
        for (;;) {
            int        least = 0, most = unbounded;
            const auto start   = at;
            const bool counted = skip(U"{");
            bool       exact   = false;
            if (counted) {
                least = number(10, 4);
                exact = !skip(U",");
                most  = exact ? least : number(10, 4);
                close(U"{", U"}");
                if (std::max(least, most) < 0 || std::max(least, most) > max_count || (most >= 0 && most < least)) {
                    refuse("the unsupported repeat", start);
                }
                least = std::max(least, 0);
            } else if (skip(U"+")) {
                least = 1;
            } else if (skip(U"?")) {
                most = 1;
            } else if (!skip(U"*")) {
                return body;
            }
            // Engines disagree on when such a loop ends.
            if (body.may_be_empty && (counted || most != 1)) {
                refuse("something that may be empty before the repeat", start);
            }
            // In this dialect x{2}? is an optional x{2}, and x{1,3}+ repeats x{1,3}.
            const bool lazy       = !exact && skip(U"?");
            const bool possessive = !counted && !lazy && skip(U"+");
            fragment   repeated   = repeat(body, least, most, lazy);
            if (possessive && most == unbounded && body.size() == 1) {
                repeated.append(enclose(instruction::forbid, body));  // the same as atomic, in linear time
            } else if (possessive) {
                repeated = enclose(instruction::atomic, repeated);
            }
            body = std::move(repeated);
        }
    }

    fragment atom(context inside) {
        for (const size_t length : {1, 2}) {
            if (const char32_t * definition = anchor_definition(source.substr(at, length))) {
                at += length;
                return parser(definition, sets).whole();
            }
        }
        if (skip(U"(")) {
            return group(deeper(inside));
        }
        if (skip(U"*") || skip(U"+") || skip(U"?") || skip(U"{")) {
            refuse("nothing to repeat before", at - 1);
        }
        if (sets.size() == max_instructions) {
            refuse("too many items");
        }
        sets.push_back(one_character(inside));
        const auto op = inside.backwards ? instruction::take_behind : instruction::take;
        return {{{op, static_cast<int>(sets.size()) - 1, 0}}, false};
    }

    fragment group(context inside) {
        auto wrapper = instruction::accept;  // none
        if (sees(U"?=") || sees(U"?!") || sees(U"?<=") || sees(U"?<!")) {
            skip(U"?");
            inside.backwards = skip(U"<");
            wrapper          = next() == U'=' ? instruction::require : instruction::forbid;
        } else if (skip(U"?>")) {
            wrapper = instruction::atomic;
        } else if (skip(U"?i:")) {
            inside.ignore_case = true;
        } else if (skip(U"?-i:")) {
            inside.ignore_case = false;
        } else if (!skip(U"?:") && sees(U"?")) {
            refuse("the unsupported group " + encode_utf8(source.substr(at - 1, 4)));
        }
        const fragment body = alternatives(inside);
        close(U"(", U")");
        return wrapper == instruction::accept ? body : enclose(wrapper, body);
    }

    char_set one_character(context inside) {
        if (skip(U".")) {
            return char_set(U'\n', U'\n').complement();
        }
        if (skip(U"[")) {
            return bracket(deeper(inside));
        }
        char_set set;
        if (!named_class(set, false)) {
            const char32_t c = literal();
            set              = inside.ignore_case ? char_set(c, c).in_any_case() : char_set(c, c);
        }
        return set;
    }

    char_set bracket(context inside) {
        if (sees(U":")) {
            refuse("the unsupported POSIX class " + encode_utf8(source.substr(at - 1, source.find(U']', at) - at + 2)));
        }
        const bool negated = skip(U"^");
        char_set   set     = bracket_items(inside);
        while (skip(U"&&")) {
            if (sees(U"]")) {
                refuse("nothing after &&");
            }
            char_set outside = set.complement();
            outside.add(bracket_items(inside).complement());
            set = outside.complement();
        }
        close(U"[", U"]");
        set = inside.ignore_case ? set.in_any_case() : set;
        return negated ? set.complement() : set;
    }

    char_set bracket_items(context inside) {
        inside.ignore_case = false;  // the outermost bracket folds once
        char_set set;
        do {
            refuse_set_operators();
            if (done()) {
                refuse("an unclosed [");
            } else if (skip(U"[")) {
                set.add(bracket(deeper(inside)));
            } else if (!named_class(set, true)) {
                set.add(range());
            }
        } while (!sees(U"]") && !sees(U"&&"));
        return set;
    }

    // Rust's dialect subtracts sets with these, and Oniguruma reads them as characters.
    void refuse_set_operators() {
        if (skip(U"--") || skip(U"~~")) {
            refuse("the ambiguous operator", at - 2);
        }
    }

    char_set range() {
        const size_t   start = at;
        const char32_t first = literal();
        refuse_set_operators();
        if (sees(U"-]") || !skip(U"-")) {
            return {first, first};
        }
        refuse_set_operators();
        if (skip(U"[")) {
            refuse("the ambiguous range", start);
        }
        const char32_t last = literal();
        if (last < first) {
            refuse("the backward range", start);
        }
        return {first, last};
    }

    // Adds \s, \d, \w, \h, \p{...} or a negation of one to `set`, if that is what comes next.
    bool named_class(char_set & set, bool in_bracket) {
        if (!sees(U"\\") || source.find_first_of(U"sSdDwWhHpP", at + 1) != at + 1) {
            return false;
        }
        skip(U"\\");
        const int letter  = next();
        bool      negated = std::isupper(letter);
        char_set  found;
        switch (std::tolower(letter)) {
            case 's':
                found = char_set::named("Space");
                break;
            case 'd':
                found = char_set::named("Nd");
                break;
            case 'h':
                found = parser(U"0-9a-fA-F]", sets).bracket({});
                break;
            case 'w':
                // Outside brackets, Oniguruma counts Latin-1's superscripts and fractions as well.
                found = in_bracket ? char_set::named("Word") : parser(UR"(\w\x{B2}\x{B3}\x{B9}\x{BC}-\x{BE}])", sets).bracket({});
                break;
            default:
                if (!skip(U"{")) {
                    refuse("no { after", at - 2);
                }
                negated ^= skip(U"^");
                text name;
                while (!done() && !sees(U"}")) {
                    name += next();
                }
                close(U"\\p{", U"}");
                found = char_set::named(encode_utf8(name));
        }
        set.add(negated ? found.complement() : found);
        return true;
    }

    char32_t literal() {
        if (!skip(U"\\")) {
            return next();
        }
        const size_t start = at - 1;
        if (done()) {
            refuse("a last, lone", start);
        }
        const char32_t c = next();
        if (c == U'x' || c == U'u') {
            const bool braced = c == U'x' && skip(U"{");
            const int  width  = braced ? 6 : c == U'x' ? 2 : 4;
            const int  code   = number(16, width);
            const bool whole  = braced ? skip(U"}") : at == start + 2 + width;
            // To Oniguruma, \x80 and above are single bytes of UTF-8.
            if (!whole || code < 0 || code > (width == 2 ? 0x7F : 0x10FFFF)) {
                refuse("the unsupported character code", start);
            }
            return code;
        }
        if (const size_t control = text_view(U"tnrfvae").find(c); control != text_view::npos) {
            return U"\t\n\r\f\v\a\x1B"[control];
        }
        if (c < 0x80 && std::isalnum(c)) {
            refuse("the unsupported escape", start);
        }
        return c;
    }
};

}  // namespace

pattern compile_pattern(const std::string & source) {
    const text characters = decode_utf8(source);
    if (characters.size() > max_source) {
        refuse_file(refusal::PATTERN, "a tokenizer pattern is longer than " + std::to_string(max_source) + " characters");
    }
    pattern  result;
    fragment body = parser(characters, result.sets).whole();
    body.emit(instruction::accept);
    result.program = std::move(body.code);
    for (size_t i = 0; i < result.program.size(); ++i) {
        instruction & step = result.program[i];
        step.target += i;
        if (step.op == instruction::fork) {
            step.operand = result.forks++;
        }
    }
    return result;
}

}  // namespace tritforge
