"""The ratios as a bar chart, in SVG."""

import math
from html import escape

LABEL_WIDTH, BARS_WIDTH, ROW_HEIGHT, MARGIN = 290, 420, 24, 12
TICKS = (1, 3, 10, 30, 100, 300, 1000)


def chart(ratios):
    """Draws the ratios on a logarithmic scale. A bar starts at 1, which is as good as the reference."""
    height = ROW_HEIGHT * (len(ratios) + 2) + MARGIN
    low = min(1, *ratios.values())

    def x(ratio):
        return LABEL_WIDTH + BARS_WIDTH * math.log(ratio / low) / math.log(TICKS[-1] / low)

    def text(left, row, content, anchor):
        return f'<text x="{left:.0f}" y="{ROW_HEIGHT * row + 17}" text-anchor="{anchor}">{escape(content)}</text>'

    parts = [text(LABEL_WIDTH, 0, "Times better than Kubernetes 1.34.3", "start")]
    for tick in TICKS:
        parts.append(f'<path d="M{x(tick):.0f} {ROW_HEIGHT}v{ROW_HEIGHT * len(ratios)}" stroke="#ddd"/>')
        parts.append(text(x(tick), len(ratios) + 1, str(tick), "middle"))
    for row, (label, ratio) in enumerate(ratios.items(), 1):
        start, end = sorted((x(1), x(ratio)))
        bar = f'x="{start:.0f}" y="{ROW_HEIGHT * row + 4}" width="{end - start:.0f}" height="{ROW_HEIGHT - 8}"'
        parts += [f'<rect {bar} fill="#326ce5"/>', text(LABEL_WIDTH - 8, row, label, "end")]
        parts.append(text(end + 5, row, f"{ratio:.1f}", "start"))
    size = f'width="{LABEL_WIDTH + BARS_WIDTH + 4 * MARGIN}" height="{height}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13" fill="#222">'
    return "\n".join([opening, f'<rect {size} fill="#fff"/>', *parts, "</svg>\n"])
