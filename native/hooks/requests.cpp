// What a request asks for is done, or refused with status 400. Left alone, llama.cpp ignores what it does not know.

#include "server-common.h"
#include "server-http.h"
#include "tritforge-json.h"

#include <cstdlib>
#include <stdexcept>

namespace {

[[noreturn]] void refuse(const std::string & what, const std::string & remedy = "leave it out") {
    throw std::invalid_argument(what + " is not supported; " + remedy);
}

json field(const json & object, const std::string & key) {
    return object.is_object() && object.contains(key) ? object.at(key) : json();
}

std::string text(const json & object, const std::string & key) {
    const json value = field(object, key);
    return value.is_string() ? value.get<std::string>() : "";
}

// Clients send null, false and empty values for what they do not use.
bool asks(const json & object, const std::string & key) {
    const json value = field(object, key);
    return !(value.empty() || value == false || value == "");
}

void refuse_any(const json & body, std::initializer_list<const char *> keys) {
    for (const std::string key : keys) {
        if (asks(body, key)) {
            refuse("'" + key + "'");
        }
    }
}

std::string name_of(const json & tool) {
    return text(tool.is_object() && tool.contains("function") ? tool.at("function") : tool, "name");
}

// llama.cpp can require a call, but not say of which tool. So it is shown only those.
void keep_tools(json & body, const json & chosen) {
    json kept = json::array();
    for (const json & wanted : chosen) {
        const size_t before = kept.size();
        for (const json & tool : json_value(body, "tools", json::array())) {
            if (name_of(tool) == name_of(wanted)) {
                kept.push_back(tool);
            }
        }
        if (kept.size() == before) {
            throw std::invalid_argument("'tool_choice' names '" + name_of(wanted) + "', which is not in 'tools'");
        }
    }
    body["tools"] = kept;
}

void settle_tool_choice(json & body) {
    const json choice = field(body, "tool_choice");
    if (text(choice, "type") == "function") {
        keep_tools(body, json::array({ choice }));
        body["tool_choice"]         = "required";
        body["parallel_tool_calls"] = false;
    } else if (text(choice, "type") == "allowed_tools") {
        const json allowed = choice.contains("allowed_tools") ? choice.at("allowed_tools") : choice;
        keep_tools(body, allowed.at("tools"));
        body["tool_choice"] = allowed.at("mode");
    } else if (!choice.is_null() && !choice.is_string()) {
        refuse("this 'tool_choice'", "give auto, none, required or a function");
    }
}

// To llama.cpp, no alternatives means no probabilities at all.
void keep_probabilities(json & body, const char * count) {
    if (field(body, count) == 0) {
        body[count] = 1;
    }
}

void admit_chat(json & body) {
    refuse_any(body, { "functions", "function_call", "audio" });
    if (field(body, "web_search_options").is_object()) {
        refuse("'web_search_options'");
    }
    if (asks(body, "modalities") && body.at("modalities") != json::array({ "text" })) {
        refuse("any modality but text");
    }
    settle_tool_choice(body);
    if (asks(body, "logprobs")) {
        keep_probabilities(body, "top_logprobs");
    }
}

void admit_completion(json & body) {
    if (asks(body, "echo")) {
        refuse("'echo'", "leave it out, and score a text with `tritforge perplexity`");
    }
    refuse_any(body, { "suffix" });
    if (json_value(body, "best_of", 1) > json_value(body, "n", 1)) {
        refuse("'best_of'", "ask for several answers with 'n'");
    }
    keep_probabilities(body, "logprobs");
    if (const json format = field(body, "response_format"); text(format, "type") != "text" && !format.is_null()) {
        const json schema   = field(asks(format, "json_schema") ? format.at("json_schema") : format, "schema");
        body["json_schema"] = schema.is_null() ? json::object() : schema;
    }
}

void admit_response(json & body) {
    refuse_any(body, { "background", "conversation", "prompt" });
    if (field(body, "include").dump().find("logprobs") != std::string::npos) {
        refuse("'logprobs' in 'include'", "use /v1/chat/completions");
    }
    for (const json & tool : json_value(body, "tools", json::array())) {
        if (text(tool, "type") != "function") {
            refuse("a tool of type '" + text(tool, "type") + "'", "give only functions");
        }
    }
    settle_tool_choice(body);
}

void check_blocks(const json & content) {
    for (const json & block : content.is_array() ? content : json::array()) {
        const std::string type = text(block, "type");
        if (type == "tool_result") {
            check_blocks(field(block, "content"));
        } else if (type == "document" || type == "search_result" || type == "container_upload") {
            refuse("a content block of type '" + type + "'", "send its text");
        }
    }
}

void admit_message(json & body) {
    refuse_any(body, { "mcp_servers", "container" });
    for (const json & message : json_value(body, "messages", json::array())) {
        check_blocks(field(message, "content"));
    }
    for (const json & tool : json_value(body, "tools", json::array())) {
        if (asks(tool, "type") && text(tool, "type") != "custom") {
            refuse("a tool of type '" + text(tool, "type") + "'", "give only tools with an input_schema");
        }
    }
    // llama.cpp copies these into the chat request that it makes of this one.
    json extra = json_value(body, "extra_params", json::object());
    const json choice = field(body, "tool_choice");
    if (text(choice, "type") == "tool") {
        keep_tools(body, json::array({ choice }));
    } else if (text(choice, "type") == "none") {
        extra["tool_choice"] = "none";
    }
    if (text(choice, "type") == "tool" || asks(choice, "disable_parallel_tool_use")) {
        extra["parallel_tool_calls"] = false;
    }
    if (text(field(body, "thinking"), "type") == "disabled") {
        extra["reasoning_effort"] = "none";
    }
    for (const json & format : { field(field(body, "output_config"), "format"), field(body, "output_format") }) {
        if (!format.is_null()) {
            extra["json_schema"] = format.at("schema");
        }
    }
    body["extra_params"] = extra;
}

// llama.cpp gives these as faults of its own, on which clients try again.
bool is_clients_fault(const std::string & message) {
    for (const char * words : { "input is not supported", "Cannot use both", "is too large to process", "does not support embeddings" }) {
        if (message.find(words) != std::string::npos) {
            return true;
        }
    }
    return false;
}

}  // namespace

std::unique_ptr<server_http_res> tritforge_answer(const tritforge_handler & handler, const server_http_req & request) {
    using admission = std::pair<const char *, void (*)(json &)>;
    for (const auto & [route, admit] : { admission{ "/chat/completions", admit_chat }, { "/v1/completions", admit_completion },
                                         { "/responses", admit_response }, { "/v1/messages", admit_message } }) {
        if (string_ends_with(request.path, route)) {
            json body = json::parse(request.body);
            admit(body);
            const_cast<server_http_req &>(request).body = body.dump();  // in place, since a stream keeps its address
        }
    }
    server_http_res_ptr response;
    try {
        response = handler(request);
    } catch (const std::runtime_error & error) {
        if (is_clients_fault(error.what())) {
            throw std::invalid_argument(error.what());
        }
        throw;
    }
    if (response->status >= 500 && is_clients_fault(response->data)) {
        throw std::invalid_argument(text(field(json::parse(response->data), "error"), "message"));
    }
    return response;
}

void tritforge_check_dimensions(const json & request, const llama_model * model) {
    const int size = llama_model_n_embd_out(model);
    if (json_value(request, "dimensions", size) != size) {
        refuse("any 'dimensions' but " + std::to_string(size));
    }
}

void tritforge_add_system_prompt(std::vector<common_chat_msg> & messages) {
    const char * prompt = std::getenv("TRITFORGE_SYSTEM_PROMPT");
    if (!prompt || !*prompt || messages.empty() || messages[0].role == "system" || messages[0].role == "developer") {
        return;
    }
    common_chat_msg message;
    message.role    = "system";
    message.content = prompt;
    messages.insert(messages.begin(), message);
}

void tritforge_require_text_model(const llama_model * model) {
    const auto value_of = [&](const std::string & key) {
        char value[64] = "";
        llama_model_meta_val_str(model, key.c_str(), value, sizeof(value));
        return std::string(value);
    };
    if (std::atoi(value_of(value_of("general.architecture") + ".pooling_type").c_str()) > LLAMA_POOLING_TYPE_NONE) {
        throw std::invalid_argument("This is an embedding model, which writes no text; use /v1/embeddings");
    }
}
