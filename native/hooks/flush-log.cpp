// llama.cpp prints its log on a thread that it does not wait for, so a busy machine can lose a tool's result, or
// the reason for an exception that ends it.

#include "log.h"

#include <exception>

static const struct flush_at_exit {
    ~flush_at_exit() { common_log_pause(common_log_main()); }
} flusher;

static const std::terminate_handler next_handler = std::set_terminate([] {
    common_log_pause(common_log_main());
    next_handler();
});
