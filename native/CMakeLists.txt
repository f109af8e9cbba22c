# llama.cpp with our own sources added, set up to build quickly. `tritforge build` configures this with:
#   LLAMA_SOURCE               the unpacked and patched tree
#   TRITFORGE_KERNEL_LIBRARY   the file name of the kernel library, which is built apart
#   TRITFORGE_ZIG              the folder of the ziglang package, if that is the compiler
cmake_minimum_required(VERSION 3.24)
if(TRITFORGE_ZIG)
    set(CMAKE_USER_MAKE_RULES_OVERRIDE ${CMAKE_CURRENT_SOURCE_DIR}/cmake/zig.cmake)
    set(level_prefix -Xclang=)  # Zig takes a plain -O0 for a wish for sanitizers and debugging data
endif()
project(tritforge-engine C CXX)

# Defaults, which --cmake-arg overrides.
foreach(name LLAMA_BUILD_COMMON LLAMA_BUILD_TOOLS)
    option(${name} "" ON)
endforeach()
foreach(name LLAMA_USE_PREBUILT_UI LLAMA_OPENSSL LLAMA_ALL_WARNINGS GGML_METAL GGML_BLAS GGML_RPC_RDMA MTMD_VIDEO)
    option(${name} "" OFF)
endforeach()
option(TRITFORGE_QUICK_BUILD "Optimise only the code that runs for every token" ON)

set(LLAMA_BUILD_SERVER ON)  # known to CMake, and compiled when it is asked for
set(GGML_RPC ON)
set(BUILD_SHARED_LIBS ON)
set(CMAKE_PLATFORM_NO_VERSIONED_SONAME ON)  # a wheel cannot hold links

# A DLL holds 65,535 names at most, and these libraries export every name that they have.
if(WIN32)
    if(NOT TRITFORGE_ZIG)
        add_compile_definitions(_WIN32_WINNT=0x0A00)  # cpp-httplib needs Windows 10
        add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wa,-mbig-obj>)  # for the files that are compiled as one
    endif()
    function(add_library name)
        unset(kind)
        if(name MATCHES "^llama-(common|.*-impl)$")
            set(kind STATIC)
        endif()
        _add_library(${name} ${kind} ${ARGN})
    endfunction()
endif()

# bin/ must work wherever it is copied, since the kernels are looked for beside the library that was loaded.
# CMake's own path for a build would end in an empty entry, which on Linux means the working folder.
set(CMAKE_BUILD_WITH_INSTALL_RPATH ON)
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)  # for libraries that are not ours
if(APPLE)
    set(CMAKE_INSTALL_RPATH @loader_path)
else()
    set(CMAKE_INSTALL_RPATH $ORIGIN)
endif()

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)
set(LLAMA_BUILD_NUMBER 0)
set(LLAMA_BUILD_COMMIT tritforge)
add_subdirectory(${LLAMA_SOURCE} llama.cpp EXCLUDE_FROM_ALL)

find_package(Threads REQUIRED)

file(GLOB type_sources CONFIGURE_DEPENDS types/*.cpp)
target_sources(ggml-base PRIVATE ${type_sources})
target_include_directories(ggml-base PRIVATE types)

target_sources(ggml-base PRIVATE hooks/zero-pages.cpp)
target_include_directories(ggml PRIVATE hooks)

# A wheel has one CPU back end for each kind of processor.
list(TRANSFORM GGML_CPU_VARIANTS PREPEND ggml-cpu- OUTPUT_VARIABLE cpu_backends)
if(NOT cpu_backends)
    set(cpu_backends ggml-cpu)
endif()
file(GLOB ggml_sources CONFIGURE_DEPENDS ggml/*.cpp)
foreach(target ${cpu_backends})
    target_sources(${target} PRIVATE ${ggml_sources})
    target_include_directories(${target} PRIVATE ggml ../templates)
    target_compile_definitions(${target} PRIVATE TRITFORGE_KERNEL_LIBRARY="${TRITFORGE_KERNEL_LIBRARY}")
    target_link_libraries(${target} PRIVATE ${CMAKE_DL_LIBS} Threads::Threads)
endforeach()

file(GLOB llama_sources CONFIGURE_DEPENDS loader/*.cpp tokenizer/*.cpp)
target_sources(llama PRIVATE ${llama_sources})
target_include_directories(llama PRIVATE . loader)
set_source_files_properties(${llama_sources} TARGET_DIRECTORY llama PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

target_sources(server-context PRIVATE hooks/control-tokens.cpp hooks/pictures.cpp hooks/server.cpp hooks/turns.cpp)
file(GLOB prefix_sources CONFIGURE_DEPENDS prefixes/*.cpp)
target_sources(server-context PRIVATE hooks/prefix-marks.cpp hooks/prefixes.cpp ${prefix_sources})
set_source_files_properties(${prefix_sources} TARGET_DIRECTORY server-context PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_sources(server-context PRIVATE hooks/scores.cpp hooks/softmax.cpp)
target_sources(llama-common PRIVATE hooks/private-log.cpp)
target_sources(ggml-rpc PRIVATE hooks/rpc.cpp hooks/worker-key.cpp)
target_link_libraries(ggml-rpc PRIVATE vendor::hash)
target_sources(llama-common PRIVATE hooks/repeats.cpp)
target_sources(llama PRIVATE drafts/block.cpp drafts/rewinding.cpp drafts/vocabulary.cpp)
target_sources(llama-common PRIVATE drafts/depth.cpp drafts/drafter.cpp drafts/ngrams.cpp)
foreach(target llama-completion llama-perplexity llama-server)
    target_sources(${target} PRIVATE hooks/flush-log.cpp)
endforeach()
target_compile_definitions(llama-server PRIVATE TRITFORGE_HAS_LOG)
foreach(target llama-server ggml-rpc-server)
    target_sources(${target} PRIVATE hooks/lifeline.cpp)
    target_link_libraries(${target} PRIVATE Threads::Threads)
endforeach()
set_source_files_properties(${LLAMA_SOURCE}/common/fit.cpp ${LLAMA_SOURCE}/common/log.cpp TARGET_DIRECTORY llama-common
    PROPERTIES INCLUDE_DIRECTORIES ${CMAKE_CURRENT_SOURCE_DIR}/hooks)
foreach(target ggml-rpc server-context llama-server-impl)
    target_include_directories(${target} PRIVATE hooks)
endforeach()

file(GLOB programs CONFIGURE_DEPENDS programs/*.cpp)
foreach(main ${programs})
    cmake_path(GET main STEM name)
    add_executable(tritforge-${name} EXCLUDE_FROM_ALL ${main})
    target_link_libraries(tritforge-${name} PRIVATE llama)
    target_compile_features(tritforge-${name} PRIVATE cxx_std_17)
    llama_add_app_manifest(tritforge-${name})  # for UTF-8 on Windows
endforeach()
target_link_libraries(tritforge-bandwidth PRIVATE Threads::Threads)

# Most of llama.cpp runs once, at start-up, and compiles in a third of the time unoptimised.
# ggml's arithmetic is always a full release build.
function(optimise target level)
    set_source_files_properties(${ARGN} TARGET_DIRECTORY ${target}
        PROPERTIES COMPILE_OPTIONS ${level_prefix}${level} SKIP_PRECOMPILE_HEADERS ON)
endfunction()

function(compile_together target folder)
    string(MAKE_C_IDENTIFIER ${ARGV2} group)
    list(TRANSFORM ARGN APPEND .cpp OUTPUT_VARIABLE patterns)
    list(TRANSFORM patterns PREPEND ${LLAMA_SOURCE}/${folder}/)
    file(GLOB sources ${patterns})
    set_source_files_properties(${sources} TARGET_DIRECTORY ${target}
        PROPERTIES UNITY_GROUP ${group} SKIP_UNITY_BUILD_INCLUSION OFF)
endfunction()

if(TRITFORGE_QUICK_BUILD)
    foreach(target llama llama-common cpp-httplib llama-completion-impl llama-bench-impl llama-perplexity-impl
                   llama-quantize-impl llama-tokenize ggml-rpc mtmd server-context llama-server-impl)
        target_compile_options(${target} PRIVATE ${level_prefix}-O0)
    endforeach()

    # Or an unoptimised copy of a C++ template, in a library that is loaded earlier, would serve these too.
    if(NOT APPLE AND NOT WIN32 AND NOT TRITFORGE_ZIG)
        foreach(target llama llama-common ggml-base ${cpu_backends})
            target_link_options(${target} PRIVATE LINKER:-Bsymbolic-functions)
        endforeach()
    endif()

    set(src ${LLAMA_SOURCE}/src)
    file(GLOB tokenizer_sources tokenizer/*.cpp)
    optimise(llama -O2 ${src}/llama-sampler.cpp ${src}/llama-grammar.cpp ${src}/llama-vocab.cpp ${tokenizer_sources})
    optimise(llama -O3 ${CMAKE_CURRENT_SOURCE_DIR}/loader/trained-values.cpp)
    optimise(llama -O1 ${src}/unicode.cpp ${src}/llama-kv-cache.cpp)
    optimise(llama -O2 drafts/block.cpp drafts/rewinding.cpp drafts/vocabulary.cpp)
    optimise(llama-common -O2 drafts/depth.cpp drafts/ngrams.cpp)
    optimise(server-context -O1 ${prefix_sources})
    optimise(server-context -O2 ${CMAKE_CURRENT_SOURCE_DIR}/hooks/softmax.cpp)
    optimise(llama-common -O1 ${LLAMA_SOURCE}/common/sampling.cpp ${CMAKE_CURRENT_SOURCE_DIR}/hooks/repeats.cpp)
    # These touch each byte of a picture, which comes again with every question about it.
    optimise(llama-common -O1 ${LLAMA_SOURCE}/common/json.cpp)
    optimise(mtmd -O1 ${LLAMA_SOURCE}/tools/mtmd/mtmd-helper.cpp)
    optimise(mtmd -O2 ${LLAMA_SOURCE}/tools/mtmd/mtmd-image.cpp)

    set(standard_headers <algorithm> <filesystem> <fstream> <functional> <map> <memory> <mutex> <regex> <set>
                         <sstream> <string> <thread> <unordered_map> <unordered_set> <variant> <vector>)
    target_precompile_headers(llama PRIVATE ${standard_headers} ${src}/llama-model.h)
    target_precompile_headers(llama-common PRIVATE ${standard_headers} ${LLAMA_SOURCE}/common/chat.h)

    # Related files spend their time on the same headers and templates, so each group is compiled as one file.
    # No two files of a group may have a private name in common.
    set_target_properties(llama-common mtmd PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
    compile_together(llama-common common parsers/*)
    compile_together(llama-common common chat-* peg-parser json-schema* trie)
    compile_together(llama-common common arg preset download hf-cache file-lock)
    compile_together(llama-common common common debug ngram-* imatrix-loader reasoning-budget)
    compile_together(mtmd tools/mtmd models/*)
    compile_together(mtmd tools/mtmd mtmd mtmd-audio mtmd-model mtmd-subcontext mtmd-graph)
    set_target_properties(server-context llama-server-impl PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
endif()

include(cmake/platforms.cmake)
include(cmake/headers.cmake)
