#include "refusals.h"

#include <new>

std::string tritforge::coded_failure(const std::exception & error) {
    std::string said = error.what();
    const auto  has  = [&](const char * words) { return said.find(words) != said.npos; };
    if (has("[tritforge:")) {
        return said;
    }
    if (said.rfind("error loading model ", 0) == 0) {  // and the part of it, such as its vocabulary
        said.erase(0, said.find(": ") + 2);
    }
    // These are the pinned llama.cpp's words, which tests/engine/test_refusals.py checks.
    if (dynamic_cast<const std::bad_alloc *>(&error) || has("allocate")) {
        return coded(refusal::MEMORY, said);
    }
    const bool is_new = said.rfind("unknown ", 0) == 0 || said.rfind("unsupported ", 0) == 0 || has("is not implemented");
    return coded(is_new ? refusal::UNSUPPORTED : refusal::DAMAGED, said);
}
