#include "tritforge-chat.h"

#include "console.h"
#include "log.h"
#include "turns.h"

#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <iostream>
#include <optional>

namespace {

volatile std::sig_atomic_t answering = false;

// Ctrl-C ends the answer if one is being written, and otherwise the chat.
void on_interrupt(int) {
    if (!answering) {
        console::cleanup();
        _exit(130);
    }
    answering = false;
}

// The next turn, or nothing once the input has ended.
std::optional<std::string> read_turn(const common_params & params) {
    std::string turn;
    if (!isatty(STDIN_FILENO)) {
        if (!std::getline(std::cin, turn)) {
            return std::nullopt;
        }
    } else {
        console::set_display(DISPLAY_TYPE_USER_INPUT);
        console::log("\n> ");
        console::flush();
        std::string line;
        for (bool more = true; more; turn += line) {
            more = console::readline(line, params.multiline_input);
        }
        console::set_display(DISPLAY_TYPE_RESET);
        if (turn.empty()) {
            console::log("\n");
            return std::nullopt;
        }
    }
    turn.erase(turn.find_last_not_of("\r\n") + 1);
    if (params.escape) {
        string_process_escapes(turn);
    }
    return turn;
}

const llama_vocab * vocab_of(const llama_context * context) {
    return llama_model_get_vocab(llama_get_model(context));
}

std::string text_of(const llama_context * context, llama_token (*special)(const llama_vocab *)) {
    const llama_token token = special(vocab_of(context));
    return token == LLAMA_TOKEN_NULL ? "" : common_token_to_piece(context, token, true);
}

const std::string THINK = "<think>", END_OF_THINKING = "</think>";

// What a template writes of the model's thinking to make it think, from the opening tag on.
std::string thinking_begun(const std::string & generation_prompt) {
    const size_t start = generation_prompt.rfind(THINK);
    const bool   open  = start != std::string::npos && generation_prompt.find(END_OF_THINKING, start) == std::string::npos;
    return open ? generation_prompt.substr(start) : "";
}

struct conversation {
    const common_params &         params;
    llama_context *               context;
    common_sampler *              sampler;
    const common_chat_templates * templates;

    std::vector<common_chat_msg> messages = {};
    llama_tokens                 cached   = {};

    std::string              generation_prompt = {};  // the end of the prompt, which opens the answer
    common_prompt_checkpoint checkpoint        = {};  // from before it

    void add(const char * role, const std::string & content) {
        messages.emplace_back();
        messages.back().role    = role;
        messages.back().content = content;
    }

    // A template can keep or drop earlier thinking only if it gets it apart, even where it was cut off.
    void add_answer(const std::string & reply) {
        add("assistant", reply);
        if (string_starts_with(reply, THINK) && common_chat_templates_source(templates).find("reasoning_content") != std::string::npos) {
            const size_t end = std::min(reply.find(END_OF_THINKING), reply.size());
            messages.back().reasoning_content = string_strip(reply.substr(THINK.size(), end - THINK.size()));
            messages.back().content           = string_strip(reply.substr(std::min(end + END_OF_THINKING.size(), reply.size())));
        }
    }

    llama_tokens render() {
        common_chat_templates_inputs inputs;
        inputs.messages             = messages;
        inputs.use_jinja            = params.use_jinja;
        inputs.chat_template_kwargs = params.default_template_kwargs;
        inputs.force_pure_content   = true;
        const common_chat_params   rendered = common_chat_templates_apply(templates, inputs);
        const common_chat_prompt & prompt   = rendered.prompt;
        generation_prompt   = rendered.generation_prompt;
        llama_tokens tokens = common_tokenize(context, prompt.str(), false, true);

        // A template that writes BOS decides where it goes. Otherwise the tokenizer may ask for one.
        const auto writes_bos = [&](const common_chat_prompt_part & part) {
            return !part.is_input && part.text.find(text_of(context, llama_vocab_bos)) != std::string::npos;
        };
        if (llama_vocab_get_add_bos(vocab_of(context)) && std::none_of(prompt.parts.begin(), prompt.parts.end(), writes_bos)) {
            tokens.insert(tokens.begin(), llama_vocab_bos(vocab_of(context)));
        }
        return tokens;
    }

    // The prompt for the next answer. When that would have under a quarter of the context, old turns
    // go until it has half, so that the cache is not rebuilt at every turn from then on.
    llama_tokens prompt_with_room() {
        const size_t size  = llama_n_ctx(context);
        const size_t first = params.system_prompt.empty() ? 0 : 1;
        llama_tokens prompt = render();
        if (prompt.size() > size * 3 / 4 && messages.size() > first + 1) {
            while (prompt.size() > size / 2 && messages.size() > first + 1) {
                messages.erase(messages.begin() + first, messages.begin() + first + 2);
                prompt = render();
            }
            LOG_WRN("tritforge: the oldest turns were dropped to fit %zu tokens of context; raise -c to keep more\n", size);
        }
        return prompt;
    }

    bool evaluate(const llama_token * tokens, size_t count) {
        for (size_t done = 0; done < count; done += params.n_batch) {
            const int size = (int) std::min<size_t>(params.n_batch, count - done);
            if (llama_process(context, LLAMA_PROCESS_TYPE_DECODE, common_batch_get_one(context, tokens + done, size).get())) {
                LOG_ERR("llama.cpp could not evaluate the conversation\n");
                return false;
            }
        }
        cached.insert(cached.end(), tokens, tokens + count);
        return true;
    }

    // Keep as much as can be kept of the first `shared` tokens. A recurrent state cannot go back, and a sliding
    // window has forgotten what it would need there, so those return to the checkpoint.
    void rewind(size_t shared) {
        const llama_memory_t memory = llama_get_memory(context);
        const llama_pos needed = std::max(0, llama_pos(shared) - llama_model_n_swa(llama_get_model(context)));
        const auto cut = [&](size_t length) { return llama_memory_seq_rm(memory, 0, llama_pos(length), -1); };
        if (shared < cached.size() && !(llama_memory_seq_pos_min(memory, 0) <= needed && cut(shared))) {
            const size_t saved = size_t(checkpoint.n_tokens);
            const bool restored = !checkpoint.empty() && saved <= shared &&
                                  checkpoint.load_tgt(context, 0, LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY) && cut(saved);
            shared = restored ? saved : 0;
            if (!restored) {
                llama_memory_clear(memory, true);
            }
        }
        checkpoint.clear();
        cached.resize(shared);
    }

    bool evaluate_prompt(const llama_tokens & prompt) {
        // The last token is always evaluated, for its logits.
        rewind(std::mismatch(cached.begin(), cached.end(), prompt.begin(), prompt.end() - 1).first - cached.begin());
        LOG_INF("%zu of the prompt's %zu tokens were in the cache\n", cached.size(), prompt.size());
        common_sampler_reset(sampler);
        for (const llama_token token : prompt) {
            common_sampler_accept(sampler, token, false);
        }
        const auto evaluate_up_to = [&](size_t end) { return evaluate(prompt.data() + cached.size(), end - cached.size()); };

        // The next prompt has this answer in another form, without its thinking, but agrees up to where it opens.
        const llama_model * model = llama_get_model(context);
        if (llama_model_is_recurrent(model) || llama_model_is_hybrid(model) || llama_model_n_swa(model) > 0) {
            const size_t opening = std::clamp<size_t>(common_tokenize(context, generation_prompt, false, true).size(), 1, prompt.size());
            if (!evaluate_up_to(std::max(cached.size(), prompt.size() - opening))) {
                return false;
            }
            checkpoint.n_tokens = int64_t(cached.size());
            checkpoint.update_tgt(context, 0, LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY);
        }
        return evaluate_up_to(prompt.size());
    }

    bool answer(const std::string & turn) {
        add("user", turn);
        const llama_tokens prompt = prompt_with_room();
        if (prompt.empty() || prompt.size() >= llama_n_ctx(context)) {
            LOG_ERR("this turn takes %zu tokens and the context holds %u; raise -c or shorten it\n", prompt.size(), llama_n_ctx(context));
            return false;
        }
        if (params.verbose_prompt) {
            LOG_INF("prompt ids: %s\n", string_from(std::vector<int>(prompt.begin(), prompt.end())).c_str());
        }
        if (!evaluate_prompt(prompt)) {
            return false;
        }

        const llama_vocab * vocab = vocab_of(context);
        std::string reply = thinking_begun(generation_prompt);
        std::cout << reply << std::flush;
        bool ok = true;
        answering = true;
        for (int count = 0; ok && answering && (params.n_predict < 0 || count < params.n_predict); count++) {
            const llama_token token = common_sampler_sample(sampler, context, -1);
            common_sampler_accept(sampler, token, true);
            const std::string shown = common_token_to_piece(context, token, params.special);
            if (params.special || !llama_vocab_is_eog(vocab, token)) {
                std::cout << shown << std::flush;
            }
            const bool may_stop = shown.empty() && !params.sampling.ignore_eos;
            if (llama_vocab_is_eog(vocab, token) || (may_stop && tritforge::is_undeclared_stop(vocab, templates, token))) {
                break;
            }
            reply += common_token_to_piece(context, token, false);
            if (cached.size() == llama_n_ctx(context)) {
                LOG_WRN("tritforge: the answer filled the context of %zu tokens; raise -c for longer ones\n", cached.size());
                break;
            }
            ok = evaluate(&token, 1);
        }
        answering = false;
        std::cout << std::endl;
        add_answer(reply);
        return ok;
    }
};

}  // namespace

bool tritforge_takes_chat(const common_params & params) {
    return params.conversation_mode && params.enable_chat_template && params.antiprompt.empty() &&
           params.path_prompt_cache.empty() && !params.ctx_shift && params.grp_attn_n == 1;
}

int tritforge_chat(const common_params & params, llama_context * context, common_sampler * sampler,
                   const common_chat_templates * templates) {
    std::signal(SIGINT, on_interrupt);
    // Without the model, a template renders as it is written; with it, a leading BOS would be stripped.
    const common_chat_templates_ptr as_written = common_chat_templates_init(
        nullptr, common_chat_templates_source(templates), text_of(context, llama_vocab_bos), text_of(context, llama_vocab_eos));
    conversation chat{ params, context, sampler, as_written.get() };
    if (!params.system_prompt.empty()) {
        chat.add("system", params.system_prompt);
    }
    try {
        for (std::optional<std::string> turn = params.prompt; turn; turn = read_turn(params)) {
            if (turn->find_first_not_of(" \t") == std::string::npos) {
                continue;
            }
            if (!chat.answer(*turn)) {
                return 1;
            }
            if (params.single_turn) {
                break;
            }
        }
    } catch (const std::exception & error) {
        LOG_ERR("the chat template refused the conversation: %s\n", error.what());
        return 1;
    }
    common_perf_print(context, sampler);
    return 0;
}
