#include "turns.h"

#include "chat.h"

#include <algorithm>
#include <cctype>

namespace tritforge {

namespace {

bool holds(const std::string & text, const std::string & part) {
    return text.find(part) != std::string::npos;
}

// Models learn to mark reasoning, calls and places in an image even where their template never does.
bool is_named_as_markup(std::string token) {
    std::transform(token.begin(), token.end(), token.begin(), [](unsigned char c) { return std::tolower(c); });
    const auto words = { "think", "thought", "reason", "tool", "call", "function", "python", "box", "quad", "object_ref" };
    return std::any_of(words.begin(), words.end(), [&](const char * word) { return holds(token, word); });
}

// Whether the template writes this token after a finished answer, and llama.cpp's parser expects none within one.
bool only_parts_turns(const common_chat_templates * templates, const std::string & token) try {
    const std::string answer = "The-first-answer", question = "The-next-question";
    common_chat_templates_inputs inputs;
    inputs.reasoning_format = COMMON_REASONING_FORMAT_AUTO;
    for (const std::string & content : { std::string("Hello"), answer, question }) {
        inputs.messages.emplace_back();
        inputs.messages.back().role    = content == answer ? "assistant" : "user";
        inputs.messages.back().content = content;
    }
    const common_chat_params rendered = common_chat_templates_apply(templates, inputs);
    const std::string prompt = rendered.prompt.str();
    const size_t start = prompt.find(answer), end = prompt.find(question, start);
    const auto & expected = rendered.preserved_tokens;
    return end != std::string::npos && holds(prompt.substr(start, end - start), token) &&
           std::find(expected.begin(), expected.end(), token) == expected.end();
} catch (const std::exception &) {
    return false;  // a template that refuses the sample tells nothing, and going on is the milder mistake
}

bool is_in_source(const common_chat_templates * templates, const std::string & token) {
    return holds(common_chat_templates_source(templates) + common_chat_templates_source(templates, "tool_use"), token);
}

}  // namespace

bool is_unlisted_markup(const llama_vocab * vocab, const common_chat_templates * templates, llama_token token) {
    const std::string text = llama_vocab_get_text(vocab, token);
    return is_named_as_markup(text) && (holds(text, "think") || !is_in_source(templates, text));
}

bool is_undeclared_stop(const llama_vocab * vocab, const common_chat_templates * templates, llama_token token) {
    const std::string text = llama_vocab_get_text(vocab, token);
    if (!(llama_vocab_get_attr(vocab, token) & (LLAMA_TOKEN_ATTR_CONTROL | LLAMA_TOKEN_ATTR_UNUSED)) || is_named_as_markup(text)) {
        return false;
    }
    return !is_in_source(templates, text) || only_parts_turns(templates, text);
}

}  // namespace tritforge
