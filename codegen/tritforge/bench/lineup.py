"""Who runs which file of a model, as far as that can be settled before anything slow."""

from collections.abc import Sequence
from dataclasses import dataclass

from tritforge.bench.errors import BenchError
from tritforge.bench.llama_bench import Workload
from tritforge.bench.peers import Peer
from tritforge.bench.subjects import QUANTS, Subject


@dataclass(frozen=True)
class Lineup:
    subject: Subject
    work: Workload
    quants: list[str]  # our contestants
    peers: list[Peer]  # each with its file
    needed: list[str]  # the types of all the files
    notes: list[str]


def line_up(subject: Subject, asked: Sequence[str] | None, peers: Sequence[Peer], work: Workload) -> Lineup:
    quants = subject.contestants(asked)
    notes = [
        f"{q} is left out: {subject.objection(q)}." for q in dict.fromkeys(asked or ()) if q not in quants
    ]
    peers = [peer.on(subject.quant_for_peers(quants)) for peer in peers]
    wanted = set(quants)
    for peer in peers:
        if peer.name in quants:
            raise BenchError(
                f"{peer.name} is one of our own contestants", remedy="give the peer another name"
            )
        for quant in (quant for quant in QUANTS if quant in peer.placeholders):
            if objection := subject.objection(quant):
                raise lacks_file(peer, subject, quant, objection)
            wanted.add(quant)
    return Lineup(subject, subject.workload(work), quants, peers, subject.contestants(list(wanted)), notes)


def lacks_file(peer: Peer, subject: Subject, quant: str, why: str) -> BenchError:
    return BenchError(
        f"the peer {peer.name} needs a {quant} file, which {subject.name} cannot have",
        why,
        remedy="put -m FILE in its command",
    )
