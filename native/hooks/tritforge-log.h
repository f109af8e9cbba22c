// What the patched log calls. llama.cpp quotes requests and answers in dozens of its warnings and errors, so once a
// server has had a request, a message ends where it would first quote something. With -lv 4 or more it stays whole.
#pragma once

#include "ggml.h"

#include <string>

void tritforge_withhold_quotes_from_log();

// The format for printf to use in place of this one, with the same arguments.
std::string tritforge_log_format(ggml_log_level level, const char * format);
