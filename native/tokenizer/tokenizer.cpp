#include "tokenizer/tokenizer.h"

#include "gguf.h"
#include "loader/refusals.h"
#include "tokenizer/added_tokens.h"
#include "tokenizer/bpe.h"
#include "tokenizer/stage.h"

#include <cstdio>

namespace tritforge {
namespace {

using strings = std::vector<std::string>;

constexpr uint32_t format_version = 1;
constexpr size_t   max_stages     = 64;
constexpr size_t   stage_fields   = 3;

// Reads the keys under "tokenizer.". An absent array is an empty one, which GGUF writers leave out.
struct metadata {
    const gguf_context * file;

    [[noreturn]] static void damaged(const std::string & key) {
        refuse_file(refusal::DAMAGED, "the model's tokenizer." + key + " is damaged");
    }

    int64_t find(const std::string & key) const { return gguf_find_key(file, ("tokenizer." + key).c_str()); }

    bool carries_pipeline() const {
        const int64_t index = find("tritforge.version");
        if (index >= 0 && (gguf_get_kv_type(file, index) != GGUF_TYPE_UINT32 || gguf_get_val_u32(file, index) > format_version)) {
            refuse_file(refusal::UNSUPPORTED, "the model's tokenizer was written by a later version");
        }
        return index >= 0;
    }

    std::string text_or(const std::string & key, const std::string & fallback) const {
        const int64_t index = find(key);
        if (index >= 0 && gguf_get_kv_type(file, index) != GGUF_TYPE_STRING) {
            damaged(key);
        }
        return index < 0 ? fallback : gguf_get_val_str(file, index);
    }

    size_t length(const std::string & key, gguf_type element) const {
        const int64_t index = find(key);
        if (index >= 0 && (gguf_get_kv_type(file, index) != GGUF_TYPE_ARRAY || gguf_get_arr_type(file, index) != element)) {
            damaged(key);
        }
        return index < 0 ? 0 : gguf_get_arr_n(file, index);
    }

    strings texts(const std::string & key) const {
        strings       values(length(key, GGUF_TYPE_STRING));
        const int64_t index = find(key);
        for (size_t i = 0; i < values.size(); ++i) {
            values[i] = gguf_get_arr_str(file, index, i);
        }
        return values;
    }

    // Each from 0 to `bound` - 1.
    std::vector<int32_t> numbers(const std::string & key, size_t bound) const {
        const size_t count = length(key, GGUF_TYPE_INT32);
        const auto * data  = count ? static_cast<const int32_t *>(gguf_get_arr_data(file, find(key))) : nullptr;
        for (size_t i = 0; i < count; ++i) {
            if (data[i] < 0 || static_cast<size_t>(data[i]) >= bound) {
                damaged(key);
            }
        }
        return {data, data + count};
    }
};

// Published Falcon files name their pipeline and do not carry it.
strings published_pipeline(const std::string & pre_name) {
    if (pre_name == "falcon3") {
        return {
            "split",      R"(\p{Punctuation8})", "Contiguous",
            "split",      R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)", "Isolated",
            "byte_level", "", "",
            "split",      R"(\p{Numeric})", "Isolated",
        };
    }
    if (pre_name == "falcon_e") {
        const std::string lead  = R"([^\r\n\p{L}\p{N}]?)";
        const std::string upper = R"([\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}])";
        const std::string lower = R"([\p{Ll}\p{Lm}\p{Lo}\p{M}])";
        const std::string words = lead + upper + "*" + lower + "+|" + lead + upper + "+" + lower + "*|" +
                                  R"(\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
        return {
            "split",      R"(\p{Punctuation8})", "Contiguous",
            "split",      words, "Isolated",
            "byte_level", "", "",
            "split",      "[0-9]", "Isolated",
        };
    }
    return {};
}

std::vector<stage> parse_stages(const strings & fields) {
    if (fields.size() % stage_fields || fields.size() > max_stages * stage_fields) {
        metadata::damaged("tritforge stage list");
    }
    std::vector<stage> stages;
    for (size_t i = 0; i < fields.size(); i += stage_fields) {
        stages.emplace_back(fields[i], fields[i + 1], fields[i + 2]);
    }
    return stages;
}

// Added tokens, normalizers, the added tokens that match normalized text, pre-tokenizers, then BPE.
class pipeline final : public tokenizer {
public:
    pipeline(const llama_vocab & vocab, const strings & normalizer_fields, const strings & pre_tokenizer_fields) :
        vocab(vocab),
        normalizers(parse_stages(normalizer_fields)),
        pre_tokenizers(parse_stages(pre_tokenizer_fields)),
        model{vocab, std::vector<bool>(vocab.n_tokens())} {
        for (const stage & step : normalizers) {
            if (step.splits()) {
                metadata::damaged("tritforge.normalizers");
            }
        }
        for (uint32_t id = 0; id < vocab.n_tokens(); ++id) {
            model.outside_model[id] = vocab.token_get_attr(id) == LLAMA_TOKEN_ATTR_UNUSED;
        }
    }

    void add_token(llama_token id, int32_t flags) {
        const text content = decode_utf8(vocab.get_token_data(id).text);
        if (flags & added_normalized) {
            added_after_normalizing.insert(normalize(content, true), id, flags);
        } else {
            added.insert(content, id, flags);
        }
        model.outside_model[id] = flags & added_outside_model;
    }

    void set_option(const std::string & name) {
        bool * option = name == "ignore_merges" ? &model.ignore_merges :
                        name == "rank_by_score" ? &model.rank_by_score :
                        name == "byte_fallback" ? &model.byte_fallback :
                        name == "emit_unknown"  ? &model.emit_unknown :
                        name == "fuse_unknown"  ? &model.fuse_unknown :
                                                  nullptr;
        if (!option) {
            refuse_file(refusal::UNSUPPORTED, "the tokenizer option '" + name + "' is not supported");
        }
        *option = true;
        if (model.emit_unknown && vocab.token_unk() == LLAMA_TOKEN_NULL) {
            metadata::damaged("ggml.unknown_token_id");
        }
    }

    std::vector<llama_token> encode(const std::string & input, bool add_special, bool parse_special) const override {
        std::vector<llama_token> ids;
        const text               characters = decode_utf8(input);
        for (const auto & segment : added.split(characters, parse_special)) {
            if (segment.id == added_tokens::plain_text) {
                const text_view between = text_view(characters).substr(segment.begin, segment.end - segment.begin);
                encode_between_tokens(between, segment.begin == 0, parse_special, ids);
            } else {
                ids.push_back(segment.id);
            }
        }
        // A prompt that spells out its BOS must not get a second one.
        const llama_token bos = vocab.token_bos();
        if (add_special && vocab.get_add_bos() && bos != LLAMA_TOKEN_NULL && (ids.empty() || ids[0] != bos)) {
            ids.insert(ids.begin(), bos);
        }
        if (add_special && vocab.get_add_eos() && vocab.token_eos() != LLAMA_TOKEN_NULL) {
            ids.push_back(vocab.token_eos());
        }
        return ids;
    }

private:
    const llama_vocab & vocab;
    std::vector<stage>  normalizers, pre_tokenizers;
    added_tokens        added, added_after_normalizing;
    bpe                 model;

    text normalize(text_view piece, bool starts_input) const {
        text result(piece);
        for (const stage & step : normalizers) {
            result = step.rewrite(result, starts_input);
        }
        return result;
    }

    void encode_between_tokens(text_view raw, bool starts_input, bool parse_special, std::vector<llama_token> & ids) const {
        const text normalized = normalize(raw, starts_input);
        for (const auto & segment : added_after_normalizing.split(normalized, parse_special)) {
            if (segment.id == added_tokens::plain_text) {
                const text_view piece    = text_view(normalized).substr(segment.begin, segment.end - segment.begin);
                const bool      is_first = starts_input && segment.begin == 0;
                if (parse_special && piece.find(ESCAPE) != piece.npos) {
                    encode_piece(0, decode_utf8(unescape(encode_utf8(piece))), is_first, ids);
                } else {
                    encode_piece(0, piece, is_first, ids);
                }
            } else {
                ids.push_back(segment.id);
            }
        }
    }

    // Takes a piece through the pre-tokenizers from number `first` on.
    void encode_piece(size_t first, text_view piece, bool starts_input, std::vector<llama_token> & ids) const {
        if (piece.empty()) {
            return;
        }
        if (first == pre_tokenizers.size()) {
            model.encode(piece, ids);
        } else if (pre_tokenizers[first].splits()) {
            for (const span part : pre_tokenizers[first].parts(piece)) {
                encode_piece(first + 1, piece.substr(part.begin, part.end - part.begin), starts_input && part.begin == 0, ids);
            }
        } else {
            encode_piece(first + 1, pre_tokenizers[first].rewrite(piece, starts_input), starts_input, ids);
        }
    }
};

std::unique_ptr<tokenizer> load_carried(const metadata & keys, const llama_vocab & vocab) {
    auto result = std::make_unique<pipeline>(vocab, keys.texts("tritforge.normalizers"), keys.texts("tritforge.pre_tokenizers"));
    for (const std::string & option : keys.texts("tritforge.options")) {
        result->set_option(option);
    }
    const auto ids   = keys.numbers("tritforge.added_ids", vocab.n_tokens());
    const auto flags = keys.numbers("tritforge.added_flags", added_known_flags + 1);
    if (ids.size() != flags.size()) {
        metadata::damaged("tritforge.added_flags");
    }
    for (size_t i = 0; i < ids.size(); ++i) {
        result->add_token(ids[i], flags[i]);
    }
    return result;
}

std::unique_ptr<tokenizer> load_published(const std::string & pre_name, const llama_vocab & vocab) {
    auto result = std::make_unique<pipeline>(vocab, strings(), published_pipeline(pre_name));
    for (uint32_t id = 0; id < vocab.n_tokens(); ++id) {
        if (vocab.is_control(id) || vocab.is_user_defined(id)) {
            result->add_token(id, vocab.is_control(id) ? added_special : 0);
        }
    }
    return result;
}

}  // namespace

bool has_published_pipeline(const std::string & pre_name) {
    return !published_pipeline(pre_name).empty();
}

std::unique_ptr<tokenizer> load_tokenizer(const gguf_context * file, const llama_vocab & vocab) {
    const metadata keys{file};
    if (keys.carries_pipeline()) {
        return load_carried(keys, vocab);
    }
    // A copy made for stock llama.cpp has another name in tokenizer.ggml.pre, and the true one here.
    const std::string pre_name = keys.text_or("tritforge.pre", vocab.get_tokenizer_pre());
    if (vocab.get_type() == LLAMA_VOCAB_TYPE_BPE && has_published_pipeline(pre_name)) {
        return load_published(pre_name, vocab);
    }
    return nullptr;
}

void restore_declared_tokens(const gguf_context * file, std::vector<llama_vocab::token_data> & tokens,
                             std::set<llama_token> & stops, llama_token & bos, llama_token & eos) {
    constexpr llama_token_attr attribute_of_type[] = {
        LLAMA_TOKEN_ATTR_UNDEFINED,    LLAMA_TOKEN_ATTR_NORMAL, LLAMA_TOKEN_ATTR_UNKNOWN, LLAMA_TOKEN_ATTR_CONTROL,
        LLAMA_TOKEN_ATTR_USER_DEFINED, LLAMA_TOKEN_ATTR_UNUSED, LLAMA_TOKEN_ATTR_BYTE,
    };

    const metadata keys{file};
    if (!keys.carries_pipeline()) {
        return;
    }
    const auto types = keys.numbers("ggml.token_type", std::size(attribute_of_type));
    if (types.size() != tokens.size()) {
        metadata::damaged("ggml.token_type");
    }
    for (size_t id = 0; id < tokens.size(); ++id) {
        tokens[id].attr = attribute_of_type[types[id]];
        // A guess such as <|im_end|> stands if the token is special: many checkpoints forget to list it.
        if (tokens[id].attr != LLAMA_TOKEN_ATTR_CONTROL) {
            stops.erase(id);
        }
    }
    if (keys.find("ggml.bos_token_id") < 0) {
        bos = LLAMA_TOKEN_NULL;
    }
    if (keys.find("ggml.eos_token_id") < 0) {
        stops.erase(eos);
        eos = LLAMA_TOKEN_NULL;
    }
    for (const llama_token id : keys.numbers("tritforge.stop_ids", tokens.size())) {
        stops.insert(id);
    }
}

}  // namespace tritforge

llama_model * tritforge_load_vocabulary(const char * path) {
    const auto errors_only = [](ggml_log_level level, const char * message, void *) {
        if (level == GGML_LOG_LEVEL_ERROR) {
            std::fputs(message, stderr);
        }
    };
    llama_log_set(errors_only, nullptr);
    llama_model_params params = llama_model_default_params();
    params.vocab_only         = true;
    return llama_model_load_from_file(path, params);
}
