// Sockets that report a lost peer as an error, where llama.cpp would die silently or wait for ever.
// Included after the system's socket headers.
#pragma once

#ifdef MSG_NOSIGNAL
constexpr int TRITFORGE_SEND_FLAGS = MSG_NOSIGNAL;
#else
constexpr int TRITFORGE_SEND_FLAGS = 0;
#endif

// A machine that loses its power or its cable closes nothing. A busy one's kernel still answers the probes.
template <typename Socket>
void tritforge_watch_peer(Socket socket) {
    const auto set = [&](int level, int name, int value) { setsockopt(socket, level, name, (const char *) &value, sizeof(value)); };
    set(SOL_SOCKET, SO_KEEPALIVE, 1);
#if defined(TCP_KEEPIDLE)
    set(IPPROTO_TCP, TCP_KEEPIDLE, 30);
#elif defined(TCP_KEEPALIVE)
    set(IPPROTO_TCP, TCP_KEEPALIVE, 30);  // as macOS spells it
#endif
#ifdef TCP_KEEPINTVL
    set(IPPROTO_TCP, TCP_KEEPINTVL, 10);
#endif
#ifdef TCP_USER_TIMEOUT
    // Probes wait while data is unacknowledged. This is long, as a worker reads nothing during a batch.
    set(IPPROTO_TCP, TCP_USER_TIMEOUT, 120 * 1000);
#endif
}
