"""The tables and charts of the comparisons with PyTorch."""

from xml.sax.saxutils import escape


def table(rows: list[dict[str, str]]) -> str:
    """Markdown, from each row's cells by their titles."""
    titles = list(rows[0])
    lines = [titles, ["---"] * len(titles), *(list(row.values()) for row in rows)]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def chart(speed_ups: dict[str, float], card: str) -> str:
    left, top, step, length = 200, 44, 26, 390
    scale = length / max(1, *speed_ups.values())
    bottom = top + step * len(speed_ups)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="650" height="{bottom + 30}" '
        'font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        '<text x="10" y="24" font-weight="bold">'
        f"Speed-up over PyTorch's best mode, {escape(card)}</text>",
    ]
    for i, (name, speed_up) in enumerate(speed_ups.items()):
        y, width = top + i * step, speed_up * scale
        parts += [
            f'<text x="{left - 8}" y="{y + 14}" text-anchor="end">{escape(name)}</text>',
            f'<rect x="{left}" y="{y}" width="{width:.1f}" height="19" fill="#3b7dd8"/>',
            f'<text x="{left + width + 6:.1f}" y="{y + 14}">{speed_up:.2f}×</text>',
        ]
    parts += [
        f'<path d="M{left + scale:.1f} {top - 6}V{bottom}" stroke="black" stroke-dasharray="4"/>',
        f'<text x="{left + scale:.1f}" y="{bottom + 16}" text-anchor="middle">PyTorch</text>',
        "</svg>\n",
    ]
    return "\n".join(parts)
