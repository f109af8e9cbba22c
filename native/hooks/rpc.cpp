#ifdef _WIN32
#include <winsock2.h>
#include <ws2tcpip.h>
#define poll WSAPoll
#else
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#endif

#include "tritforge-rpc.h"

#include <algorithm>
#include <mutex>
#include <set>

namespace {

#ifdef POLLRDHUP
constexpr short CLOSED_BY_PEER = POLLRDHUP;
#else
constexpr short CLOSED_BY_PEER = 0;  // other systems report it as POLLHUP
#endif

struct peers {
    std::mutex         mutex;
    std::set<intptr_t> sockets;
};

// Never destroyed: sockets are still being closed while the process exits.
peers & watched() {
    static peers * const all = new peers;
    return *all;
}

}  // namespace

void tritforge_watch_peer(intptr_t socket) {
    // A machine that loses its power or its cable closes nothing. A busy one's kernel still answers the probes.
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
    const std::lock_guard lock(watched().mutex);
    watched().sockets.insert(socket);
}

void tritforge_forget_peer(intptr_t socket) {
    const std::lock_guard lock(watched().mutex);
    watched().sockets.erase(socket);
}

bool tritforge_peer_is_lost() {
    const std::lock_guard lock(watched().mutex);
    return std::any_of(watched().sockets.begin(), watched().sockets.end(), [](intptr_t socket) {
        pollfd entry = { (decltype(pollfd::fd)) socket, POLLIN | CLOSED_BY_PEER, 0 };
        return poll(&entry, 1, 0) > 0 && (entry.revents & (POLLHUP | POLLERR | CLOSED_BY_PEER));
    });
}
