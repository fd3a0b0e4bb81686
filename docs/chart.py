"""Draws the ratios in the tables of performance.md: python docs/chart.py"""

import math
import re
from html import escape
from pathlib import Path

DOCS = Path(__file__).parent
LEFT, DOUBLING, ROW = 290, 100, 20
RATIO = re.compile(r"^\| (?:`.*?` \| )?(.*?) \|.*\| ([\d.]+)x \|$", re.MULTILINE)


def chart(page):
    """Bars on a logarithmic axis from 1, so that half the peer's rate is as long as twice it."""
    sections = [
        (section.partition("\n")[0], sorted(rows, key=lambda row: -float(row[1])))
        for section in page.split("\n## ")
        if (rows := RATIO.findall(section))
    ]
    one = LEFT - DOUBLING * min(0, *(math.log2(float(ratio)) for _, rows in sections for _, ratio in rows))
    marks, y = ['<text x="8" y="18">raydali\'s rate over that of the best peer</text>'], 24
    for title, rows in sections:
        y += ROW
        marks.append(
            f'<text x="{LEFT - 8}" y="{y}" text-anchor="end" font-weight="bold">{escape(title)}</text>'
        )
        for work, ratio in rows:
            y += ROW
            start, end = sorted([one, one + DOUBLING * math.log2(float(ratio))])
            marks += [
                f'<text x="{LEFT - 8}" y="{y}" text-anchor="end">{escape(work.replace("`", ""))}</text>',
                f'<rect x="{start:.0f}" y="{y - 11}" width="{end - start:.0f}" height="14" fill="#1f6feb"/>',
                f'<text x="{end + 5:.0f}" y="{y}">{ratio}x</text>',
            ]
    size = f'width="780" height="{y + ROW}"'
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">',
            f'<rect {size} fill="white"/><path d="M{one:.0f} 30V{y + 8}" stroke="#667085"/>',
            *marks,
            "</svg>\n",
        ]
    )


if __name__ == "__main__":
    (DOCS / "performance.svg").write_text(chart((DOCS / "performance.md").read_text()))
