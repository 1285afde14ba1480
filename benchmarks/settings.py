"""What one run was asked for, and the rules that hold for every contender."""

from dataclasses import dataclass
from pathlib import Path

OURS = "widemargin"
TOL = 1e-3
CACHE_SIZE = 2000


@dataclass(frozen=True)
class Settings:
    data: Path
    peers: tuple[str, ...]
    skipped: frozenset[tuple[str, str]] = frozenset()  # (peer, workload)
    repeats: int = 5
    rows: int | None = None

    def peers_on(self, workload: str, *able: str) -> list[str]:
        """Those of the peers ``able`` to run a workload that were chosen for it."""
        return [peer for peer in able if peer in self.peers and (peer, workload) not in self.skipped]
