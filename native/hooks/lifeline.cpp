// A server that tritforge starts ends with it, even after a kill: its standard input is a pipe that only the parent holds.

#ifdef TRITFORGE_HAS_LOG
#include "log.h"
#endif

#include <cstdlib>
#include <thread>

#ifdef _WIN32
#include <windows.h>
#else
#include <unistd.h>

#include <cerrno>
#endif

namespace {

constexpr const char * VARIABLE = "TRITFORGE_ENDS_WITH_INPUT";

void await_end_of_input() {
#ifdef _WIN32
    // A read that waits would block every other use of the handle.
    while (PeekNamedPipe(GetStdHandle(STD_INPUT_HANDLE), nullptr, 0, nullptr, nullptr, nullptr)) {
        Sleep(100);
    }
#else
    for (char byte; read(STDIN_FILENO, &byte, 1) < 0 && errno == EINTR;) {
    }
#endif
}

void end_with_input() {
    await_end_of_input();
#ifdef TRITFORGE_HAS_LOG
    common_log_pause(common_log_main());  // which writes what is waiting
#endif
#ifdef _WIN32
    TerminateProcess(GetCurrentProcess(), 0);
#else
    _exit(0);
#endif
}

const bool watching = [] {
    if (!std::getenv(VARIABLE)) {
        return false;
    }
    // A router's own children take their orders on standard input.
#ifdef _WIN32
    _putenv_s(VARIABLE, "");
#else
    unsetenv(VARIABLE);
#endif
    std::thread(end_with_input).detach();
    return true;
}();

}  // namespace
