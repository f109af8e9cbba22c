// Why the engine cannot run a file, as `[tritforge:CODE] cause`. The codes are stable, and the causes are for people.
// runtime/refusals.py has the remedy for each code, and docs/architecture.md lists them.
#pragma once

#include <stdexcept>
#include <string>

namespace tritforge {

namespace refusal {
constexpr char DAMAGED[]     = "damaged";      // no sound file is like this
constexpr char UNSUPPORTED[] = "unsupported";  // it may be sound, but this engine lacks something that it needs
constexpr char PATTERN[]     = "tokenizer-pattern";
constexpr char KERNELS[]     = "kernels";      // the kernel library is missing or outdated
constexpr char MEMORY[]      = "memory";
constexpr char ENCODER[]     = "encoder";      // of pictures
constexpr char PICTURE[]     = "picture";
}  // namespace refusal

// The code travels in the text, because llama.cpp wraps an exception's text in new exceptions.
inline std::string coded(const char * code, const std::string & cause) {
    return std::string("[tritforge:") + code + "] " + cause;
}

[[noreturn]] inline void refuse_file(const char * code, const std::string & cause) {
    throw std::runtime_error(coded(code, cause));
}

// What any failure to load says, with a code also where the refusal is llama.cpp's own.
std::string coded_failure(const std::exception & error);

}  // namespace tritforge
