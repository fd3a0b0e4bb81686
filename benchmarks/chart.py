"""Draws the figures that `gpu.py --json FILE` wrote, as docs/performance.svg.

python benchmarks/chart.py FILE > docs/performance.svg
"""

import json
import sys

LEFT, WIDTH, BAR, ROW = 110, 470, 12, 36
COLOURS = {"raydali": "#1f6feb", "dali": "#9aa4b2"}


def chart(rows):
    most, height = max(row[loader] for row in rows for loader in COLOURS), 40 + ROW * len(rows)
    yield f'<svg xmlns="http://www.w3.org/2000/svg" width="720" height="{height}" font-family="sans-serif">'
    yield f'<rect width="720" height="{height}" fill="white"/><g font-size="12">'
    yield f'<text x="{LEFT}" y="18">Images a second: <tspan fill="{COLOURS["raydali"]}">raydali</tspan>'
    yield 'above <tspan fill="#667085">DALI</tspan></text>'
    for number, row in enumerate(rows):
        top = 32 + ROW * number
        yield f'<text x="{LEFT - 8}" y="{top + 17}" text-anchor="end">{row["row"]}</text>'
        for place, (loader, colour) in enumerate(COLOURS.items()):
            y, length = top + place * (BAR + 2), round(WIDTH * row[loader] / most)
            ratio = f" ({row['raydali'] / row['dali']:.2f}x)" if loader == "raydali" else ""
            yield f'<rect x="{LEFT}" y="{y}" width="{length}" height="{BAR}" fill="{colour}"/>'
            yield f'<text x="{LEFT + length + 5}" y="{y + 10}">{row[loader]:,.0f}{ratio}</text>'
    yield "</g></svg>"


if __name__ == "__main__":
    with open(sys.argv[1]) as lines:
        print(*chart([row for row in map(json.loads, lines) if COLOURS.keys() <= row.keys()]), sep="\n")
