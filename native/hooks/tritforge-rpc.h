// Sockets that report a lost peer as an error, where llama.cpp would die silently or wait for ever.
// Where the send flags are used, this is included after the system's socket headers.
#pragma once

#include <cstdint>

#ifdef MSG_NOSIGNAL
constexpr int TRITFORGE_SEND_FLAGS = MSG_NOSIGNAL;
#else
constexpr int TRITFORGE_SEND_FLAGS = 0;
#endif

// From a socket's opening until just before it is closed.
void tritforge_watch_peer(intptr_t socket);
void tritforge_forget_peer(intptr_t socket);

// Whether the far end of a watched socket has gone. It reads nothing, so any thread may ask at any time.
bool tritforge_peer_is_lost();
