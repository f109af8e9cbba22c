"""native/ggml/numa.h on made-up lists of nodes. The system calls are real, also on a machine of one node."""

import os
import subprocess
import sys

import pytest

from tritforge.host.compilers import find_compilers
from tritforge.host.paths import NATIVE

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has these calls")

DEFAULT, INTERLEAVE = 0, 3

# Arguments: a list of nodes, and then anything to stand for numactl. It prints nodes and policy.
PROGRAM = r"""
#include "numa.h"
#include <sys/mman.h>
int main(int count, char ** arguments) {
    unsigned long first = 1;
    int policy;
    if (syscall(SYS_get_mempolicy, &policy, nullptr, 0ul, nullptr, 0ul) || policy) return 77;
    if (count > 2 && syscall(SYS_set_mempolicy, (long) MPOL_PREFERRED, &first, 64ul)) return 77;
    void * pages = mmap(nullptr, 1 << 22, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    const tritforge::numa_nodes nodes = tritforge::nodes_in_use(arguments[1]);
    tritforge::interleave(pages, 1 << 22, nodes);
    syscall(SYS_get_mempolicy, &policy, nullptr, 0ul, pages, (long) MPOL_F_ADDR);
    printf("%d %lu %d", nodes.count, nodes.mask[0], policy);
}
"""


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    path = tmp_path_factory.mktemp("numa") / "numa"
    command = [*find_compilers().cxx, "-std=c++17", "-I", NATIVE / "ggml", "-x", "c++", "-", "-o", path]
    subprocess.run(command, input=PROGRAM, text=True, check=True)
    return path


@pytest.mark.parametrize(
    ("nodes", "has_policy", "expected"),
    [
        ({0: "ours", 2: "ours", 3: "others", 4: "none"}, False, [2, 0b101, INTERLEAVE]),
        ({0: "ours", 1: "ours"}, True, [2, 0b11, DEFAULT]),
        ({0: "ours", 1: "others"}, False, [1, 0b1, DEFAULT]),
        (None, False, [0, 0, DEFAULT]),
    ],
)
def test_weights_are_spread_over_the_nodes_of_our_cpus(program, tmp_path, nodes, has_policy, expected):
    ours = os.sched_getaffinity(0)
    entries = {"ours": f"cpu{max(ours)}", "others": f"cpu{max(ours) + 1}", "none": "cpulist"}
    for node, cpus in (nodes or {}).items():
        (tmp_path / "nodes" / f"node{node}" / entries[cpus]).mkdir(parents=True)
        (tmp_path / "nodes" / "online").touch()
    result = subprocess.run([program, tmp_path / "nodes", *["numactl"] * has_policy], capture_output=True)
    if result.returncode == 77:
        pytest.skip("this process has a memory policy already, or may not have one")
    assert list(map(int, result.stdout.split())) == expected
