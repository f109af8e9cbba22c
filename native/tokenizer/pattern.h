// The regular expressions of tokenizer.json, in Oniguruma's dialect. docs/tokenizers.md lists the syntax.
#pragma once

#include "tokenizer/text.h"

#include <cstdint>

namespace tritforge {

struct span {
    size_t begin, end;
};

struct instruction {
    enum code : uint8_t {
        take,         // consume a character of sets[operand]
        take_behind,  // the same, leftwards
        fork,         // try the next instruction, then `target`; `operand` numbers the forks
        jump,         // continue at `target`
        require,      // the code up to `target` must match here, and consumes nothing
        forbid,       // the code up to `target` must not match here
        atomic,       // keep the first match of the code up to `target`
        accept,
    };

    code op;
    int  operand;
    int  target;
};

struct pattern {
    std::vector<instruction> program;
    std::vector<char_set>    sets;
    int                      forks = 0;
};

// Throws std::runtime_error, naming what is malformed or unsupported.
pattern compile_pattern(const std::string & source);

// The matches that a backtracking engine finds from left to right, including empty ones.
std::vector<span> find_all(const pattern & compiled, text_view subject);

}  // namespace tritforge
