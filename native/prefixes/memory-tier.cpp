// Entries in the process's own memory.

#include "eviction.h"
#include "tier.h"

#include <chrono>
#include <map>

namespace tritforge {

namespace {

class memory final : public tier {
public:
    explicit memory(uint64_t limit) : limit(limit) {}

    std::vector<entry> after(const prefix_name & parent) override {
        std::vector<entry> found;
        for (auto at = items.lower_bound({ parent, {} }); at != items.end() && at->first.first == parent; ++at) {
            found.push_back(at->second.held);
        }
        return found;
    }

    payload load(const entry & wanted) override {
        const auto at = items.find({ wanted.parent, wanted.name });
        return at == items.end() ? nullptr : at->second.bytes;
    }

    bool put(const entry & added, const payload & bytes) override {
        remove(added);
        if (used + charge(added.bytes, limit) > limit && !make_room(added)) return false;
        items[{ added.parent, added.name }] = { added, bytes, 0, clock::now() };
        used += charge(added.bytes, limit);
        return true;
    }

    void count_use(const entry & wanted) override {
        if (const auto at = items.find({ wanted.parent, wanted.name }); at != items.end()) {
            at->second.uses++;
            at->second.last_use = clock::now();
        }
    }

    void remove(const entry & unwanted) override {
        if (const auto at = items.find({ unwanted.parent, unwanted.name }); at != items.end()) {
            used -= charge(at->second.held.bytes, limit);
            items.erase(at);
        }
    }

private:
    using clock = std::chrono::steady_clock;

    struct item {
        entry             held;
        payload           bytes;
        uint32_t          uses;
        clock::time_point last_use;
    };

    bool make_room(const entry & added) {
        std::vector<candidate> all;
        for (const auto & [key, each] : items) {
            all.push_back({ each.held, each.uses, std::chrono::duration<double>(clock::now() - each.last_use).count() });
        }
        const auto victims = choose_victims(all, added, used, limit);
        if (!victims) return false;
        for (const size_t i : *victims) remove(all[i].held);
        return true;
    }

    const uint64_t                                      limit;
    uint64_t                                            used = 0;
    std::map<std::pair<prefix_name, prefix_name>, item> items;
};

}  // namespace

std::unique_ptr<tier> memory_tier(uint64_t limit) { return std::make_unique<memory>(limit); }

}  // namespace tritforge
