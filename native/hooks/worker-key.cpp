// Before llama.cpp's protocol begins, a client and a worker prove to each other that they have the same key:
//
//     client: GREETING, a nonce      worker: GREETING, a nonce
//     client: its proof              worker: its proof, or zeros if the client's was wrong
//
// A proof is the HMAC-SHA256 of the sender's role and both nonces, so the key itself is never sent.
// runtime/rpc.py speaks this too.

#ifdef _WIN32
#include <winsock2.h>
#define poll WSAPoll
#else
#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>
#endif

#include "tritforge-rpc.h"

#include "ggml-impl.h"

extern "C" {
#include "hash/sha256/sha256.h"
}

#include <chrono>
#include <cstdlib>
#include <deque>
#include <random>
#include <string>
#include <vector>

namespace {

using handle = decltype(pollfd::fd);
using std::chrono::steady_clock;

constexpr const char * VARIABLE = "TRITFORGE_WORKER_KEY";
constexpr char         GREETING[] = "tritkey1";

constexpr size_t GREETING_BYTES = sizeof(GREETING) - 1, NONCE_BYTES = 32, PROOF_BYTES = SHA256_DIGEST_SIZE;
constexpr size_t OPENING_BYTES = GREETING_BYTES + NONCE_BYTES;
constexpr size_t SHORTEST_KEY = 16, MOST_CALLERS = 128;
constexpr auto   PATIENCE = std::chrono::seconds(10);

// Empty, with the reason in the log, if there is no usable key.
std::string worker_key() {
    const char *      value = std::getenv(VARIABLE);
    const std::string key   = value ? value : "";
    if (key.size() < SHORTEST_KEY) {
        GGML_LOG_ERROR("workers need a key; set %s to the text of worker.key in tritforge's home\n", VARIABLE);
        return "";
    }
    return key;
}

std::string sha256(const std::string & bytes) {
    std::string digest(SHA256_DIGEST_SIZE, 0);
    sha256_hash((unsigned char *) digest.data(), (const unsigned char *) bytes.data(), bytes.size());
    return digest;
}

std::string proof(const std::string & key, const std::string & role, const std::string & nonces) {
    constexpr size_t BLOCK = 64;
    const auto padded = [&](char pad) {
        std::string block = key.size() > BLOCK ? sha256(key) : key;
        block.resize(BLOCK);
        for (char & byte : block) {
            byte ^= pad;
        }
        return block;
    };
    return sha256(padded(0x5C) + sha256(padded(0x36) + role + nonces));
}

// In the same time wherever they differ.
bool same_proof(const std::string & given, const std::string & expected) {
    volatile char difference = given.size() != expected.size();
    for (size_t i = 0; i < given.size() && i < expected.size(); i++) {
        difference = difference | (given[i] ^ expected[i]);
    }
    return !difference;
}

std::string new_nonce() {
    std::random_device source;
    std::string        nonce(NONCE_BYTES, 0);
    for (char & byte : nonce) {
        byte = char(source());
    }
    return nonce;
}

void close_socket(handle socket) {
#ifdef _WIN32
    closesocket(socket);
#else
    close(socket);
#endif
}

void set_blocking(handle socket, bool blocking) {
#ifdef _WIN32
    u_long never_waits = !blocking;
    ioctlsocket(socket, FIONBIO, &never_waits);
#else
    const int flags = fcntl(socket, F_GETFL);
    fcntl(socket, F_SETFL, blocking ? flags & ~O_NONBLOCK : flags | O_NONBLOCK);
#endif
}

// These few bytes always fit a new socket's buffer.
bool send_all(handle socket, const std::string & bytes) {
    return send(socket, bytes.data(), int(bytes.size()), TRITFORGE_SEND_FLAGS) == int(bytes.size());
}

// One read, which brings `bytes` up to `size` at most. False if the connection has ended.
bool receive_some(handle socket, std::string & bytes, size_t size) {
    char       buffer[OPENING_BYTES + PROOF_BYTES];
    const auto count = recv(socket, buffer, int(size - bytes.size()), 0);
    bytes.append(buffer, count > 0 ? count : 0);
    return count > 0;
}

// Empty if the connection ends first.
std::string receive(handle socket, size_t size) {
    std::string bytes;
    while (bytes.size() < size) {
        if (!receive_some(socket, bytes, size)) {
            return "";
        }
    }
    return bytes;
}

// A connection to a worker that has not yet proved itself.
struct caller {
    enum verdict { WAITING, ADMITTED, REFUSED };

    handle                   socket;
    steady_clock::time_point deadline;
    std::string              received, nonces;

    verdict hear(const std::string & key) {
        const size_t awaited = nonces.empty() ? OPENING_BYTES : PROOF_BYTES;
        if (!receive_some(socket, received, awaited)) {
            return REFUSED;
        }
        if (nonces.empty() && received.compare(0, GREETING_BYTES, GREETING, std::min(received.size(), GREETING_BYTES))) {
            return REFUSED;
        }
        if (received.size() < awaited) {
            return WAITING;
        }
        if (nonces.empty()) {
            const std::string nonce = new_nonce();
            nonces = received.substr(GREETING_BYTES) + nonce;
            received.clear();
            return send_all(socket, GREETING + nonce) ? WAITING : REFUSED;
        }
        if (!same_proof(received, proof(key, "client", nonces))) {
            send_all(socket, std::string(PROOF_BYTES, 0));
            return REFUSED;
        }
        return send_all(socket, proof(key, "worker", nonces)) ? ADMITTED : REFUSED;
    }
};

// All callers are heard in turns, so one that stays silent keeps no other waiting.
struct callers : std::deque<caller> {
    ~callers() {
        while (!empty()) {
            drop(0);
        }
    }

    void drop(size_t index) {
        close_socket((*this)[index].socket);
        erase(begin() + index);
    }

    void take_from(handle listener) {
        const handle socket = accept(listener, nullptr, nullptr);
        if (socket != handle(-1)) {
            set_blocking(socket, false);
            push_back({ socket, steady_clock::now() + PATIENCE, "", "" });
        }
    }
};

}  // namespace

intptr_t tritforge_accept_with_key(intptr_t listener) {
    const std::string key = worker_key();
    if (key.empty()) {
        return -1;
    }
    listen(listener, SOMAXCONN);  // llama.cpp's queue holds one connection, which a stranger could take
    set_blocking(listener, false);
    for (callers waiting;;) {
        while (!waiting.empty() && (waiting.size() > MOST_CALLERS || waiting.front().deadline < steady_clock::now())) {
            waiting.drop(0);
        }
        std::vector<pollfd> watched;
        for (const caller & each : waiting) {
            watched.push_back({ each.socket, POLLIN, 0 });
        }
        watched.push_back({ handle(listener), POLLIN, 0 });
        poll(watched.data(), watched.size(), waiting.empty() ? -1 : 1000);

        for (size_t index = waiting.size(); index--;) {
            const caller::verdict verdict = watched[index].revents ? waiting[index].hear(key) : caller::WAITING;
            if (verdict == caller::REFUSED) {
                waiting.drop(index);
            } else if (verdict == caller::ADMITTED) {
                const handle socket = waiting[index].socket;
                waiting.erase(waiting.begin() + index);
                set_blocking(socket, true);
                return socket;
            }
        }
        if (watched.back().revents & (POLLERR | POLLNVAL)) {
            return -1;
        }
        if (watched.back().revents) {
            waiting.take_from(listener);
        }
    }
}

bool tritforge_prove_key(intptr_t socket) {
    const std::string key = worker_key(), nonce = new_nonce();
    if (!key.empty() && send_all(socket, GREETING + nonce)) {
        const std::string opening = receive(socket, OPENING_BYTES);
        if (opening.compare(0, GREETING_BYTES, GREETING) == 0) {
            const std::string nonces = nonce + opening.substr(GREETING_BYTES);
            if (send_all(socket, proof(key, "client", nonces)) &&
                same_proof(receive(socket, PROOF_BYTES), proof(key, "worker", nonces))) {
                return true;
            }
        }
        GGML_LOG_ERROR("the worker did not show that it has the key in %s\n", VARIABLE);
    }
    close_socket(socket);
    return false;
}
