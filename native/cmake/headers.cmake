# The headers that patched files of llama.cpp need. Giving them here spares each patch a hunk.
function(give_header header targets)
    list(TRANSFORM ARGN PREPEND ${LLAMA_SOURCE}/ OUTPUT_VARIABLE sources)
    set_property(SOURCE ${sources} TARGET_DIRECTORY ${targets}
        APPEND PROPERTY COMPILE_OPTIONS -include ${CMAKE_CURRENT_SOURCE_DIR}/${header})
    set_property(SOURCE ${sources} TARGET_DIRECTORY ${targets} PROPERTY SKIP_PRECOMPILE_HEADERS ON)  # which must come first
endfunction()

give_header(types/shared-ids.h ggml-base ggml/src/gguf.cpp)
give_header(types/tritforge-types.h ggml-base ggml/src/ggml.c ggml/src/ggml-quants.c)
give_header(ggml/tritforge-ggml.h ggml-base ggml/src/ggml-cpu/ggml-cpu.c ggml/src/ggml-cpu/ggml-cpu.cpp)
give_header(loader/tritforge-load.h llama src/llama-adapter.cpp src/llama-model-loader.cpp src/llama-model.cpp)
give_header(loader/packed-caches.h llama src/llama-kv-cache.cpp)
give_header(loader/refusals.h llama src/llama.cpp)
give_header(tokenizer/tokenizer.h llama src/llama-vocab.cpp)
give_header(drafts/logged-states.h llama src/llama-memory-hybrid.cpp)
give_header(drafts/drafter.h llama-common common/speculative.cpp)
give_header(hooks/tritforge-fit.h llama-common common/fit.cpp)
