"""Turns a detector's pages into missed faults, false pages and delays."""

from dataclasses import dataclass, field
from statistics import median

from benchmarks.alerts.worlds import DAY, MINUTE, Episode, World

GRACE = 10 * MINUTE  # a page this soon after a fault's end still belongs to it


@dataclass(frozen=True)
class Page:
    model: str
    target: str
    fired: float  # seconds since the log's start
    resolved: float | None = None
    cause: str | None = None


@dataclass
class Score:
    faults: int = 0
    missed: list[str] = field(default_factory=list)
    false: list[str] = field(default_factory=list)
    delays: list[float] = field(default_factory=list)  # minutes; a miss counts its whole fault
    unsteady: list[str] = field(default_factory=list)  # repeated, resolved early, or left firing
    causes: list[bool] = field(default_factory=list)

    @property
    def errors(self) -> int:
        return len(self.missed) + len(self.false)

    def add(self, world: World, pages: list[Page], episodes: list[Episode]) -> None:
        unexplained = {p for p in pages if p.fired >= (world.clean_days - 1) * DAY}
        grace = GRACE * world.stretch
        for fault in (e for e in episodes if e.target):
            label = f"{world.name}/{fault.name}"
            own = [
                p
                for p in pages
                if (p.model, p.target) == (fault.model, fault.target)
                and fault.start <= p.fired <= fault.end + grace
            ]
            unexplained -= set(own)
            self.faults += 1
            if not own:
                self.missed.append(label)
                self.delays.append((fault.end - fault.start) / MINUTE)
                continue
            first = min(own, key=lambda p: p.fired)
            self.delays.append((first.fired - fault.start) / MINUTE)
            if fault.cause:
                self.causes.append(first.cause == fault.cause)
            resolved = episodes[-1].end if first.resolved is None else first.resolved
            if len(own) > 1 or not fault.end - grace <= resolved <= fault.end + 3 * grace:
                self.unsteady.append(label)
        for page in sorted(unexplained, key=lambda p: p.fired):
            during = [e.name for e in episodes if e.start <= page.fired <= e.end + grace]
            self.false.append(f"{world.name}/{during[0] if during else 'calm'}:{page.target}")

    def __str__(self) -> str:
        return (
            f"caught {self.faults - len(self.missed)}/{self.faults}, false pages {len(self.false)}, "
            f"errors {self.errors}, median delay {median(self.delays):.1f} min"
        )
