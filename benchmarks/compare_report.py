"""The table and the chart of compare.py."""

from dataclasses import dataclass
from xml.sax.saxutils import escape


@dataclass(frozen=True)
class Row:
    name: str
    ours: dict[str, float]  # As opsrunner_workloads gives them.
    theirs: float  # Milliseconds, like the rest.
    theirs_graph: float | None = None
    floor: float | None = None

    @property
    def speed_up(self) -> float:
        return self.theirs / self.ours["ms"]

    @property
    def error(self) -> float:
        return max(self.ours["error"], self.ours.get("untuned_error", 0))

    def cells(self) -> dict[str, str]:
        cells = {
            "workload": self.name,
            "ms": f"{self.ours['ms']:.3f}",
            "PyTorch, ms": f"{self.theirs:.3f}",
            "speed-up": f"{self.speed_up:.2f}×",
        }
        if self.floor is not None:
            cells["untuned, ms"] = f"{self.ours['untuned_ms']:.3f}"
            cells["tuning, s"] = f"{self.ours['tuning_s']:.1f}"
            cells["its `graph` mode, ms"] = f"{self.theirs_graph:.3f}"
            cells["share of the floor"] = f"{self.floor / self.ours['ms']:.0%}"
        return cells | {"error": f"{self.error:.1e}"}


def table(rows: list[Row]) -> str:
    titles = list(rows[0].cells())
    lines = [titles, ["---"] * len(titles), *(list(row.cells().values()) for row in rows)]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def chart(rows: list[Row], card: str) -> str:
    left, top, step, length = 170, 44, 26, 420
    scale = length / max(1, *(row.speed_up for row in rows))
    bottom = top + step * len(rows)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="650" height="{bottom + 30}" '
        'font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        '<text x="10" y="24" font-weight="bold">'
        f"Speed-up over PyTorch's best mode, {escape(card)}</text>",
    ]
    for i, row in enumerate(rows):
        y, width = top + i * step, row.speed_up * scale
        parts += [
            f'<text x="{left - 8}" y="{y + 14}" text-anchor="end">{escape(row.name)}</text>',
            f'<rect x="{left}" y="{y}" width="{width:.1f}" height="19" fill="#3b7dd8"/>',
            f'<text x="{left + width + 6:.1f}" y="{y + 14}">{row.cells()["speed-up"]}</text>',
        ]
    parts += [
        f'<path d="M{left + scale:.1f} {top - 6}V{bottom}" stroke="black" stroke-dasharray="4"/>',
        f'<text x="{left + scale:.1f}" y="{bottom + 16}" text-anchor="middle">PyTorch</text>',
        "</svg>\n",
    ]
    return "\n".join(parts)
