"""What one case measured on one door, and whether that holds."""

from dataclasses import dataclass

from .doors import DOORS

MAX_P99_SECONDS = 1
MAX_NEWCOMER_SECONDS = 3
MAX_GROWTH_MB = 150
HEAD = (
    f"| Neighbour | Door | It was told | Bridge's CPU, s | Successes | p99, ms: {' / '.join(DOORS)} "
    f"| Newcomer's slowest, ms | Growth, MB | |\n{'|---' * 9}|"
)


@dataclass(frozen=True, kw_only=True)
class Row:
    title: str
    door: str
    told: dict[str, int]  # how often the neighbour got each status
    proof: str  # the status that shows that its load arrived
    cpu_seconds: float
    calls: int  # of the bystanders and the newcomer
    failures: int
    p99_seconds: list[float]  # of the bystander on each door
    newcomer_seconds: float  # its slowest call
    growth_mb: float

    @property
    def share(self):
        """How much it used of the limit that it came nearest to."""
        return max(
            max(self.p99_seconds) / MAX_P99_SECONDS,
            self.newcomer_seconds / MAX_NEWCOMER_SECONDS,
            self.growth_mb / MAX_GROWTH_MB,
        )

    @property
    def misses(self):
        checks = {
            f"never told {self.proof}": not self.told.get(self.proof),
            "failed calls": self.failures,
            "slow": max(self.p99_seconds) >= MAX_P99_SECONDS,
            "slow newcomer": self.newcomer_seconds >= MAX_NEWCOMER_SECONDS,
            "memory": self.growth_mb >= MAX_GROWTH_MB,
        }
        return [name for name, is_missed in checks.items() if is_missed]

    def __str__(self):
        cells = [
            self.title,
            self.door,
            ", ".join(f"{count:,} {status}" for status, count in self.told.items()),
            f"{self.cpu_seconds:.1f}",
            f"{self.calls - self.failures} of {self.calls}",
            " / ".join(f"{seconds * 1000:,.0f}" for seconds in self.p99_seconds),
            f"{self.newcomer_seconds * 1000:,.0f}",
            f"{self.growth_mb:.0f}",
            f"**missed: {', '.join(self.misses)}**" if self.misses else "met",
        ]
        return f"| {' | '.join(cells)} |"


def conclude(rows):
    """Print the worst row, and exit with a failure unless every row holds."""
    slowest = max(rows, key=lambda row: row.newcomer_seconds)
    print(
        f"\nA newcomer waited {slowest.newcomer_seconds:.1f} s at most: {slowest.title}, on {slowest.door}."
    )
    worst = max(rows, key=lambda row: (row.failures, bool(row.misses), row.share))
    print(f"\nThe worst of {len(rows)}, at {worst.share:.0%} of a limit:\n\n{HEAD}\n{worst}", flush=True)
    if missed := sum(bool(row.misses) for row in rows):
        raise SystemExit(f"{missed} of {len(rows)} missed a target.")
