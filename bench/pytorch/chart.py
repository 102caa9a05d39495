"""The README's picture: the memory that each allocator wastes, as SVG."""

from html import escape

SERIES = [
    ("PyTorch's default", "#d94801"),
    ("PyTorch's expandable segments", "#fdae6b"),
    ("Stowage", "#08519c"),
]
TITLE = "Memory held beyond the peak of live bytes, over ten passes (shorter is better)"
LEFT, LONGEST_BAR, BAR, GROUP = 150, 500, 14, 56
# A bar is cut at this share of the live bytes, or one long bar would hide the rest.
MOST_SHOWN = 0.4


def svg(held_over_live: dict[str, list[float]]) -> str:
    """Each trace has a ratio for each of SERIES."""
    height = 66 + GROUP * len(held_over_live)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 760 {height}"'
        ' font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="10" y="22" font-size="15">{TITLE}</text>',
    ]
    left = 10
    for label, colour in SERIES:
        parts.append(f'<rect x="{left}" y="35" width="11" height="11" fill="{colour}"/>')
        parts.append(f'<text x="{left + 15}" y="45">{label}</text>')
        left += 40 + 13 * len(label) // 2
    for group, (trace, ratios) in enumerate(held_over_live.items()):
        top, name = 62 + GROUP * group, escape(trace)
        parts.append(f'<text x="{LEFT - 8}" y="{top + 25}" text-anchor="end">{name}</text>')
        for ratio, (_, colour) in zip(ratios, SERIES, strict=True):
            width = round(min((ratio - 1) / MOST_SHOWN, 1) * LONGEST_BAR)
            label = f"{ratio - 1:.1%}" + " (bar cut)" * (ratio - 1 > MOST_SHOWN)
            size = f'width="{width}" height="{BAR - 1}"'
            parts.append(f'<rect x="{LEFT}" y="{top}" {size} fill="{colour}"/>')
            parts.append(f'<text x="{LEFT + width + 4}" y="{top + 11}">{label}</text>')
            top += BAR
    return "\n".join([*parts, "</svg>\n"])
