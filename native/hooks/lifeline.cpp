// A server that tritforge starts ends with it, even after a kill: its standard input is a pipe that the parent holds.
// A fork of the parent holds that pipe too, so the server also watches whose child it is.

#ifdef TRITFORGE_HAS_LOG
#include "log.h"
#endif

#include <cstdlib>
#include <thread>

#ifdef _WIN32
#include <windows.h>
#else
#include <poll.h>
#include <unistd.h>
#endif

namespace {

constexpr const char * VARIABLE = "TRITFORGE_ENDS_WITH_INPUT";

#ifdef _WIN32
void await_end_of_parent() {
    // A read that waits would block every other use of the handle.
    while (PeekNamedPipe(GetStdHandle(STD_INPUT_HANDLE), nullptr, 0, nullptr, nullptr, nullptr)) {
        Sleep(100);
    }
}
#else
const pid_t parent = getppid();

// Linux could send a signal instead, but does so when the thread that started us ends.
void await_end_of_parent() {
    for (pollfd input = { STDIN_FILENO, POLLIN, 0 }; poll(&input, 1, 250) <= 0 && getppid() == parent;) {
    }
}
#endif

void end_with_parent() {
    await_end_of_parent();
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
    // It does not hold for any program that this one starts.
#ifdef _WIN32
    _putenv_s(VARIABLE, "");
#else
    unsetenv(VARIABLE);
#endif
    std::thread(end_with_parent).detach();
    return true;
}();

}  // namespace
