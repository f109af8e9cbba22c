#include "tritforge-prefixes.h"

#include <algorithm>

void tritforge_mark_prompt(server_task & task, const json & request, const llama_vocab * vocab) {
    constexpr size_t MOST_MARKS = 16, MOST_BYTES = 256;
    if (!request.contains("prefix_marks") || !task.tokens.size()) {
        return;
    }
    const json & marks = request.at("prefix_marks");
    if (!marks.is_array() || marks.size() > MOST_MARKS) {
        throw std::invalid_argument("'prefix_marks' must be a list of at most " + std::to_string(MOST_MARKS) + " marks");
    }

    std::string         text;
    std::vector<size_t> ends;  // of each token in the text
    for (size_t i = 0; i < task.tokens.size(); i++) {
        const llama_token token = task.tokens[i];
        if (token < LLAMA_TOKEN_NULL || token >= llama_vocab_n_tokens(vocab)) {
            return;  // and the task is refused
        }
        text += token == LLAMA_TOKEN_NULL ? "\xFF" : common_token_to_piece(vocab, token, true);  // no mark's text matches a picture
        ends.push_back(text.size());
    }

    for (const json & mark : marks) {
        const std::string before = json_value(mark, "before", std::string()).substr(0, MOST_BYTES);
        std::string       after  = json_value(mark, "after", std::string());
        after.erase(0, after.size() - std::min(after.size(), MOST_BYTES));
        const size_t at = after.empty() ? text.find(before) : text.rfind(after);
        if (at != std::string::npos) {  // a template may have changed the text
            const size_t count = std::upper_bound(ends.begin(), ends.end(), at + after.size()) - ends.begin();
            task.params.message_spans.add(COMMON_CHAT_ROLE_UNKNOWN, count, json_value(mark, "last", false) ? ends.size() - count : 0);
        }
    }
}
