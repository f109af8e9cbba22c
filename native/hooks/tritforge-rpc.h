// Sockets that connect only those who share a key, and that report a lost peer as an error, where llama.cpp
// would die silently or wait for ever.
// Where the send flags are used, this is included after the system's socket headers.
#pragma once

#include <cstdint>

#ifdef MSG_NOSIGNAL
constexpr int TRITFORGE_SEND_FLAGS = MSG_NOSIGNAL;
#else
constexpr int TRITFORGE_SEND_FLAGS = 0;
#endif

// Waits for a client that has the key, and returns its socket, or -1.
intptr_t tritforge_accept_with_key(intptr_t listener);

// Whether the worker has the same key. If not, the socket is closed.
bool tritforge_prove_key(intptr_t socket);

// From a socket's opening until just before it is closed.
void tritforge_watch_peer(intptr_t socket);
void tritforge_forget_peer(intptr_t socket);

// Whether the far end of a watched socket has gone. It reads nothing, so any thread may ask at any time.
bool tritforge_peer_is_lost();
