#include "pictures.h"

#include "../../templates/tritforge_kernels.h"
#include "../ggml/node-flags.h"
#include "../loader/refusals.h"
#include "hash/xxhash/xxhash.h"
#include "log.h"
#include "mtmd-helper.h"

#include <cstring>
#include <filesystem>
#include <fstream>
#include <mutex>

namespace tritforge::pictures {

constexpr int      DEFAULT_TOKENS = 1024;  // the most for a picture
constexpr uint64_t MOST_PIXELS    = 4096 * 4096;

static const common_params * settings;
static llama_context *       text_context;
static std::string           late_file;  // empty with --mmproj
static picture_encoder       encoder;
static std::mutex            loading;

[[noreturn]] static void refuse(const char * code, const std::string & cause) { throw std::invalid_argument(coded(code, cause)); }

static std::string hash_of_file(const std::string & path) {
    std::ifstream stream(std::filesystem::u8path(path), std::ios::binary);
    if (!stream) {
        refuse(refusal::ENCODER, "the encoder of pictures cannot be opened");
    }
    std::vector<char> slice(1 << 20);
    std::string       hashes;
    while (stream.read(slice.data(), slice.size()).gcount()) {
        const XXH128_hash_t hash = XXH3_128bits(slice.data(), stream.gcount());
        hashes.append((const char *) &hash, sizeof hash);
    }
    const XXH128_hash_t whole = XXH3_128bits(hashes.data(), hashes.size());
    return std::string((const char *) &whole, sizeof whole);
}

// ggml shows each node here before it computes the graph, to ask whether we want its result.
static bool mark_node(ggml_tensor * node, bool, void *) {
    node->flags |= OF_ENCODER;
    return false;
}

// Our products need x86's multiplication of int16 pairs to be faster than ggml's.
static bool suits_our_kernels() {
    if (const char * stock = std::getenv("TRITFORGE_STOCK_KERNELS"); stock && *stock && strcmp(stock, "0") != 0) {
        return false;
    }
    using getter = const tf_library & (*)();
    const auto kernels = (getter) ggml_backend_reg_get_proc_address(ggml_backend_reg_by_name("CPU"), "tritforge_kernel_library");
    return string_starts_with(kernels().isa, "avx");
}

static void load() {
    const std::lock_guard<std::mutex> lock(loading);
    if (encoder.context) {
        return;
    }
    if (settings->ctx_shift) {
        refuse(refusal::PICTURE, "pictures cannot be used with --context-shift");
    }
    // To llama.cpp a worker is a GPU, but its memory was planned for the layers alone.
    const bool has_workers = ggml_backend_dev_by_name("RPC0");

    mtmd_context_params params = mtmd_context_params_default();
    params.use_gpu          = settings->mmproj_use_gpu && !has_workers;
    params.device           = settings->mmproj_device;
    params.n_threads        = settings->cpuparams_batch.n_threads;
    params.flash_attn_type  = settings->flash_attn_type;
    params.image_min_tokens = settings->image_min_tokens;
    params.image_max_tokens = settings->image_max_tokens > 0 ? settings->image_max_tokens : std::max(DEFAULT_TOKENS, settings->image_min_tokens);
    params.media_marker     = get_media_marker();
    params.warmup           = false;
    params.print_timings    = false;
    params.cb_eval          = suits_our_kernels() ? mark_node : nullptr;

    encoder.name = hash_of_file(late_file);
    mtmd_helper_log_set(common_log_default_callback, nullptr);
    mtmd::context_ptr loaded(mtmd_init_from_file(late_file.c_str(), llama_get_model(text_context), params));
    if (!loaded || !mtmd_support_vision(loaded.get())) {
        refuse(refusal::ENCODER, "the encoder of pictures is damaged, or belongs to another model");
    }
    encoder.context = loaded.release();
    SRV_INF("loaded the encoder of pictures, '%s'\n", late_file.c_str());
}

// Python has decoded the user's file. Whatever else comes here stays away from llama.cpp's many decoders.
static void check_png(const raw_buffer & file) {
    constexpr char   START[] = "\x89PNG\r\n\x1a\n\0\0\0\rIHDR";
    constexpr size_t WIDTH = sizeof START - 1, HEIGHT = WIDTH + 4;
    if (file.size() < HEIGHT + 4 || memcmp(file.data(), START, WIDTH) != 0) {
        refuse(refusal::PICTURE, "a picture is not a PNG");
    }
    const auto number = [&](size_t at) { return uint64_t(file[at]) << 24 | file[at + 1] << 16 | file[at + 2] << 8 | file[at + 3]; };
    if (number(WIDTH) * number(HEIGHT) > MOST_PIXELS) {
        refuse(refusal::PICTURE, "a picture has more than " + std::to_string(MOST_PIXELS) + " pixels");
    }
}

}  // namespace tritforge::pictures

bool tritforge_expect_pictures(const common_params & params, llama_context * context, mtmd_context * loaded) {
    namespace own = tritforge::pictures;
    if (!own::late_file.empty()) {  // the server has slept, and the encoder refers to the model that it freed
        mtmd_free(own::encoder.context);
    }
    const char * file = std::getenv("TRITFORGE_ENCODER");
    own::settings     = &params;
    own::text_context = context;
    own::late_file    = file && !loaded && !params.embedding ? file : "";
    own::encoder      = { loaded, loaded ? "--mmproj " + own::hash_of_file(params.mmproj.path) : "" };
    return !own::late_file.empty();
}

void tritforge_refuse_address(const std::string & url) {
    if (string_starts_with(url, "http") || string_starts_with(url, "file://")) {
        tritforge::pictures::refuse(tritforge::refusal::PICTURE, "the server fetches no URL and opens no file for a client");
    }
}

const tritforge::picture_encoder & tritforge::loaded_encoder() { return pictures::encoder; }

void tritforge::tokenize_with_pictures(const std::string & prompt, const std::vector<raw_buffer> & files, server_tokens & tokens) {
    namespace own = pictures;
    if (!own::late_file.empty()) {
        std::for_each(files.begin(), files.end(), own::check_png);
        own::load();
    }
    mtmd_context * context = own::encoder.context;
    mtmd::bitmaps  bitmaps;
    for (const raw_buffer & file : files) {
        const auto read = mtmd_helper_bitmap_init_from_buf(context, file.data(), file.size(), false, mtmd_helper_init_opt_default());
        if (!read.bitmap) {
            own::refuse(refusal::PICTURE, "a picture is damaged");
        }
        bitmaps.entries.emplace_back(read.bitmap);
    }

    const mtmd_input_text text = { prompt.data(), prompt.size(), /* add_special */ false, /* parse_special */ true };
    mtmd::input_chunks    chunks(mtmd_input_chunks_init());
    auto                  pointers = bitmaps.c_ptr();
    if (mtmd_tokenize(context, chunks.ptr.get(), &text, pointers.data(), pointers.size()) != 0) {
        own::refuse(refusal::PICTURE, "the chat template leaves a picture out, or the encoder cannot take its size");
    }
    tokens.has_mtmd = true;
    for (size_t i = 0; i < chunks.size(); i++) {
        const bool in_one_batch = mtmd_input_chunk_get_type(chunks[i]) == MTMD_INPUT_CHUNK_TYPE_IMAGE && mtmd_decode_use_non_causal(context, chunks[i]);
        if (in_one_batch && mtmd_input_chunk_get_n_tokens(chunks[i]) > llama_n_ubatch(own::text_context)) {
            own::refuse(refusal::PICTURE, "this model reads a picture in one batch, and it has more tokens than --ubatch-size");
        }
        tokens.push_back(chunks[i]);
    }
}
