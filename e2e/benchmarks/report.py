"""The rounds of each comparison, as a table and as a chart."""

import math
from html import escape
from statistics import median


def number(value):
    """A count or a large number is given whole, and any other to three digits."""
    if isinstance(value, int) or value == 0 or value >= 100:
        return f"{value:,.0f}"
    return f"{value:.{2 - math.floor(math.log10(value))}f}"


def amount(values, unit):
    return number(median(values)) + suffix(unit)


def suffix(unit):
    return unit if unit in ("", "/s") else f" {unit}"


def table(comparisons):
    lines = ["| Workload | localsync | Beside | Result (range) | Target |", "| --- " * 5 + "|"]
    for rounds in comparisons:
        first, scores = rounds[0], [figure.score for figure in rounds]
        score, spread = median(scores), f"({number(min(scores))} to {number(max(scores))})"
        if first.peer is None:
            peer, result, unit = "", spread if len(rounds) > 1 else "", suffix(first.unit)
        else:
            peer = f"{first.peer}: {amount([figure.theirs for figure in rounds], first.unit)}"
            cost = "the memory" if first.unit == "MB" else "the time"
            result, unit = f"{number(score)}x {cost if first.at_most else 'as fast'} {spread}", "x"
        target, met = "", True
        if first.at_least:
            target, met = f"at least {first.at_least:g}{unit}", score >= first.at_least
        elif first.at_most is not None:
            target, met = f"at most {first.at_most:g}{unit}", score <= first.at_most
        ours = amount([figure.ours for figure in rounds], first.unit)
        cells = first.workload, ours, peer, result, target + ("" if met else ": **missed**")
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def chart(comparisons):
    """An SVG of how many times as fast as each peer, on a logarithmic scale."""
    bars = [
        (rounds[0], [figure.score ** (-1 if figure.at_most else 1) for figure in rounds])
        for rounds in comparisons
        if rounds[0].peer and rounds[0].unit != "MB" and not rounds[0].peer.startswith("itself")
    ]
    height = 24 * len(bars) + 70

    def x(ratio):
        return round(690 + 125 * math.log10(min(max(ratio, 0.08), 160)), 1)

    def text(across, down, words, anchor="middle"):
        return f'<text x="{across}" y="{down}" text-anchor="{anchor}">{escape(words)}</text>'

    parts = [text(x(3), 18, "times as fast as the peer (median and range)")]
    for tick in (0.1, 1, 10, 100):
        parts.append(f'<path d="M{x(tick)} 28V{height - 28}" stroke="#bbb"/>')
        parts.append(text(x(tick), height - 12, f"{tick}x"))
    for position, (figure, ratios) in enumerate(bars):
        y, ratio = 46 + 24 * position, median(ratios)
        colour = "#2a7ab0" if ratio >= 1 else "#d9822b"
        parts += [
            text(545, y + 4, f"{figure.workload} / {figure.peer}".replace("`", ""), "end"),
            f'<path d="M{x(1)} {y}H{x(ratio)}" stroke="{colour}" stroke-width="14"/>',
            f'<path d="M{x(min(ratios))} {y}H{x(max(ratios))}" stroke="#222"/>',
            text(x(max(1, *ratios)) + 6, y + 4, f"{number(ratio)}x", "start"),
        ]
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 1020 {height}" '
        'font-family="sans-serif" font-size="12">\n<rect width="100%" height="100%" fill="#fff"/>\n'
        + "\n".join(parts)
        + "\n</svg>\n"
    )
