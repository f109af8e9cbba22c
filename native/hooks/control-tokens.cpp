// llama.cpp marks the parts of a prompt that came from the request, but loses the mark in some filters, and never
// gives it to a prefilled answer. So the texts are escaped before the template sees them. The mark then only has to
// catch a token that the template itself put together, by cutting something out of a text or by joining two.

#include "control-tokens.h"

#include "../tokenizer/escapes.h"
#include "common.h"
#include "server-common.h"
#include "turns.h"

#include <algorithm>
#include <functional>
#include <regex>
#include <unordered_map>

namespace tritforge {

namespace {

constexpr const char * WHITE_SPACE = " \t\n\r\f\v";

using token_filter = std::function<bool(llama_token)>;

// Some checkpoints, such as DeepSeek's, do not call the markers of their turns special, and llama.cpp retypes others.
bool is_control(const llama_vocab * vocab, const std::string & template_sources, llama_token id) {
    const auto type = llama_vocab_get_attr(vocab, id);
    if (type & LLAMA_TOKEN_ATTR_USER_DEFINED) {
        const std::string text      = llama_vocab_get_text(vocab, id);
        const bool        is_barred = string_starts_with(text, "<|") || string_starts_with(text, "<\xEF\xBD\x9C");  // U+FF5C
        if (is_barred && template_sources.find(text) != template_sources.npos) {
            return true;
        }
    }
    return type & (LLAMA_TOKEN_ATTR_CONTROL | LLAMA_TOKEN_ATTR_UNKNOWN);
}

// The spellings of a model's control tokens, as a trie.
class spellings {
public:
    spellings(const llama_vocab * vocab, const common_chat_templates * templates) {
        const std::string sources = common_chat_templates_source(templates) + common_chat_templates_source(templates, "tool_use");
        for (llama_token id = 0, count = llama_vocab_n_tokens(vocab); id < count; id++) {
            if (is_control(vocab, sources, id)) {
                insert(llama_vocab_get_text(vocab, id), id);
            }
        }
    }

    // Whether a token that is not `kept` is spelt from `text[at]` on.
    bool begins_at(const std::string & text, size_t at, const token_filter & kept) const {
        if (!first_bytes[(unsigned char) text[at]]) {
            return false;
        }
        for (size_t node = 0; at < text.size(); at++) {
            const auto child = children.find(edge(node, text[at]));
            if (child == children.end()) {
                break;
            }
            node = child->second;
            if (tokens[node] != LLAMA_TOKEN_NULL && !(kept && kept(tokens[node]))) {
                return true;
            }
        }
        return false;
    }

    size_t longest = 0;

private:
    static uint64_t edge(size_t parent, unsigned char byte) { return uint64_t(parent) << 8 | byte; }

    void insert(const std::string & spelling, llama_token id) {
        // Some files type a line feed as a control token, and it is still the only way to write one.
        if (spelling.find_first_not_of(WHITE_SPACE) == spelling.npos) {
            return;
        }
        size_t node = 0;
        for (const char byte : spelling) {
            node = children.emplace(edge(node, byte), tokens.size()).first->second;
            tokens.resize(std::max(tokens.size(), node + 1), LLAMA_TOKEN_NULL);
        }
        tokens[node] = id;
        first_bytes[(unsigned char) spelling[0]] = true;
        longest = std::max(longest, spelling.size());
    }

    std::vector<llama_token>             tokens{ LLAMA_TOKEN_NULL };  // by node
    std::unordered_map<uint64_t, size_t> children;                    // by parent and byte
    bool                                 first_bytes[256] = {};
};

struct escaper {
    const spellings & control;
    bool              changed = false;
    std::string       picture = {};  // stands for a picture while the template runs, since a client can learn the media marker

    // Escapes the first character of each token that begins within `text[0, end)`.
    void escape_tokens(std::string & text, size_t end, const token_filter & kept) {
        std::string result;
        size_t      copied = 0;
        for (size_t at = 0; at < end; at++) {
            if (control.begins_at(text, at, kept)) {
                result.append(text, copied, at - copied);
                for (copied = at + 1; copied < end && (text[copied] & 0xC0) == 0x80;) {
                    copied++;
                }
                result += escape(std::string_view(text).substr(at, copied - at));
                at = copied - 1;
            }
        }
        if (copied) {
            text    = result.append(text, copied);
            changed = true;
        }
    }

    // A template may trim `text` and write `following` right behind it.
    void escape_text(std::string & text, const token_filter & kept = {}, const std::string & following = "") {
        if (text.find(ESCAPE_UTF8) != text.npos) {
            string_replace_all(text, std::string(ESCAPE_UTF8), escape(ESCAPE_UTF8));
            changed = true;
        }
        escape_tokens(text, text.size(), kept);
        if (!following.empty()) {
            const size_t end    = text.find_last_not_of(WHITE_SPACE) + 1;
            std::string  joined = text.substr(0, end) + following;
            escape_tokens(joined, end, kept);
            text.replace(0, end, joined, 0, joined.size() - following.size());
        }
    }

    common_json escaped_value(const common_json & value) {
        if (value.is_string()) {
            std::string text = value.get<std::string>();
            escape_tokens(text, text.size(), {});
            return text;
        }
        if (value.is_array()) {
            common_json result = common_json::array();
            for (const common_json & element : value) {
                result.push_back(escaped_value(element));
            }
            return result;
        }
        if (value.is_object()) {
            common_json result = common_json::object();
            for (const auto & item : value.items()) {
                std::string key = item.key();
                escape_tokens(key, key.size(), {});
                result[key] = escaped_value(item.value());
            }
            return result;
        }
        return value;
    }

    // JSON has other ways to spell a token, such as \u003c. Only text that uses those loses its own spacing.
    void escape_json(std::string & text) {
        escape_text(text);
        const common_json value = common_json::parse_no_throw(text);
        if (value.is_discarded()) {
            return;
        }
        escaper inner{ control };
        if (const common_json escaped = inner.escaped_value(value); inner.changed) {
            text    = escaped.dump();
            changed = true;
        }
    }

    void escape_message(common_chat_msg & message, const token_filter & kept) {
        escape_text(message.content, kept);
        escape_text(message.reasoning_content, kept);
        std::string following;
        for (auto part = message.content_parts.rbegin(); part != message.content_parts.rend(); ++part) {
            const std::string trimmed = string_strip(part->text);
            if (part->type == "media_marker") {
                part->text = picture = picture.empty() ? "<__" + random_string() + "__>" : picture;
                changed    = true;
            } else {
                escape_text(part->text, kept, following);
                escape_text(part->name);
            }
            following = (trimmed + following).substr(0, control.longest);
        }
        for (std::string * text : { &message.role, &message.tool_name, &message.tool_call_id }) {
            escape_text(*text);
        }
        for (common_chat_tool_call & call : message.tool_calls) {
            escape_text(call.name);
            escape_text(call.id);
            escape_json(call.arguments);
        }
        escape_json(message.extra_json);
    }

    void escape_tool(common_chat_tool & tool) {
        escape_text(tool.name);
        escape_text(tool.description);
        escape_json(tool.parameters);
    }
};

// Undoes what `tojson(ensure_ascii=true)` makes of an escape.
void restore_escapes(std::string & prompt) {
    static const std::regex spelt(R"(\\ufffe\\ufdd([0-9a-f])\\ufde([0-9a-f]))");
    constexpr size_t        LENGTH = 18;
    std::string             result;
    size_t                  copied = 0;
    for (size_t at = 0; (at = prompt.find("\\ufffe", at)) != prompt.npos; at++) {
        const std::string candidate = prompt.substr(at, LENGTH);
        if (std::smatch digits; std::regex_match(candidate, digits, spelt)) {
            const char byte = char(std::stoi(digits.str(1) + digits.str(2), nullptr, 16));
            result.append(prompt, copied, at - copied) += escape({ &byte, 1 });
            copied = at + LENGTH;
        }
    }
    prompt = result.append(prompt, copied);
}

}  // namespace

std::string escaped_prompt(const common_chat_session & session, const common_chat_templates * templates,
                           const llama_vocab * vocab, common_chat_templates_inputs inputs) {
    static const spellings control(vocab, templates);  // a server has one model

    common_params_sampling expected;
    session.apply_sampling(expected);
    std::unordered_map<llama_token, bool> judged;
    const token_filter within_answer = [&](llama_token token) {
        if (!judged.count(token)) {
            judged[token] = !llama_vocab_is_eog(vocab, token) &&
                            (expected.preserved_tokens.count(token) || is_unlisted_markup(vocab, templates, token));
        }
        return judged[token];
    };

    escaper texts{ control };
    for (common_chat_msg & message : inputs.messages) {
        texts.escape_message(message, message.role == "assistant" ? within_answer : token_filter());
    }
    for (common_chat_tool & tool : inputs.tools) {
        texts.escape_tool(tool);
    }
    for (auto & [name, value] : inputs.chat_template_kwargs) {  // such as `documents`
        texts.escape_json(value);
    }

    // The session keeps the texts as they were given, for its grammar and for the parser of the answer.
    std::string prompt;
    for (common_chat_prompt_part part : (texts.changed ? common_chat_templates_apply(templates, inputs).prompt : session.prompt()).parts) {
        if (part.is_input) {
            texts.escape_tokens(part.text, part.text.size(), within_answer);
        }
        prompt += part.text;
    }
    if (texts.changed) {
        restore_escapes(prompt);
    }
    if (!texts.picture.empty()) {
        string_replace_all(prompt, get_media_marker(), escape(get_media_marker()));
        string_replace_all(prompt, texts.picture, get_media_marker());
    }
    return prompt;
}

}  // namespace tritforge
