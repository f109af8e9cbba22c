// A backtracking matcher that keeps its choices on the heap and never repeats a failure.
//
// Patterns have no back-references, so what follows from a fork depends only on the position. Remembering
// each (fork, position) that failed, across all starting points, makes a whole scan linear in the text.
// Inside a look-around successes are remembered too, since where they end does not matter. Only an atomic
// group can be run over the same text twice. The one recursion is into nested groups, never along the text.
#include "tokenizer/pattern.h"

namespace tritforge {
namespace {

constexpr size_t no_match = static_cast<size_t>(-1);

class matcher {
public:
    matcher(const pattern & compiled, text_view subject) :
        compiled(compiled),
        subject(subject),
        outcomes((compiled.forks * (subject.size() + 1) + 3) / 4) {}

    // Where the code at `pc` stops matching from `at`, or no_match.
    size_t run(int pc, size_t at, bool in_look_around) {
        const size_t base = choices.size();
        for (;;) {
            const instruction & step = compiled.program[pc];
            bool                ok   = true;
            switch (step.op) {
                case instruction::take:
                    ok = at < subject.size() && compiled.sets[step.operand].contains(subject[at++]);
                    ++pc;
                    break;
                case instruction::take_behind:
                    ok = at > 0 && compiled.sets[step.operand].contains(subject[--at]);
                    ++pc;
                    break;
                case instruction::jump:
                    pc = step.target;
                    break;
                case instruction::fork:
                    if (recall(step, at) == succeeds) {
                        return succeed(base, at, in_look_around);
                    }
                    ok = recall(step, at) != fails;
                    if (ok) {
                        choices.push_back({at, pc++, false});
                    }
                    break;
                case instruction::require:
                case instruction::forbid:
                    ok = (run(pc + 1, at, true) != no_match) == (step.op == instruction::require);
                    pc = step.target;
                    break;
                case instruction::atomic:
                    at = run(pc + 1, at, false);
                    ok = at != no_match;
                    pc = step.target;
                    break;
                case instruction::accept:
                    return succeed(base, at, in_look_around);
            }
            if (!ok && !backtrack(base, pc, at)) {
                return no_match;
            }
        }
    }

private:
    enum outcome { unknown, fails, succeeds };

    struct choice {
        size_t at;
        int    pc;
        bool   on_second_branch;
    };

    const pattern &      compiled;
    text_view            subject;
    std::vector<uint8_t> outcomes;  // two bits for each fork at each position
    std::vector<choice>  choices;

    int recall(const instruction & fork, size_t at) const {
        const size_t slot = at * compiled.forks + fork.operand;
        return outcomes[slot / 4] >> slot % 4 * 2 & 3;
    }

    void retire_last_choice(outcome result) {
        const size_t slot = choices.back().at * compiled.forks + compiled.program[choices.back().pc].operand;
        outcomes[slot / 4] |= result << slot % 4 * 2;
        choices.pop_back();
    }

    size_t succeed(size_t base, size_t at, bool in_look_around) {
        while (choices.size() > base) {
            retire_last_choice(in_look_around ? succeeds : unknown);
        }
        return at;
    }

    bool backtrack(size_t base, int & pc, size_t & at) {
        while (choices.size() > base && choices.back().on_second_branch) {
            retire_last_choice(fails);
        }
        if (choices.size() == base) {
            return false;
        }
        choice & last         = choices.back();
        last.on_second_branch = true;
        pc                    = compiled.program[last.pc].target;
        at                    = last.at;
        return true;
    }
};

}  // namespace

std::vector<span> find_all(const pattern & compiled, text_view subject) {
    matcher           machine(compiled, subject);
    std::vector<span> matches;
    for (size_t at = 0; at <= subject.size();) {
        const size_t end = machine.run(0, at, false);
        // An empty match does not count where the previous match ended.
        if (end != no_match && (matches.empty() || matches.back().end != end)) {
            matches.push_back({at, end});
        }
        at = end == no_match || end == at ? at + 1 : end;
    }
    return matches;
}

}  // namespace tritforge
