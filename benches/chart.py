#!/usr/bin/env python3
"""Draws what `bench.py --json FILE` wrote, as SVG: chart.py FILE > docs/performance.svg"""

import json
import sys
from pathlib import Path

from bench import speedups

LEFT, ROW, PER_TIME = 110, 16, 70
# Longer bars are cut here.
LONGEST = 7


def draw(ratios: dict[str, float]) -> str:
    width, height = LEFT + PER_TIME * (LONGEST + 1), ROW * (len(ratios) + 4)
    parts = [
        f'<rect width="{width}" height="{height}" fill="white"/>',
        f'<text x="{LEFT}" y="{ROW}" font-weight="bold">Times as fast as the better script</text>',
    ]
    for times in (1, 2):
        x = LEFT + PER_TIME * times
        parts.append(f'<path d="M{x} {ROW * 1.5}V{height - ROW * 1.5}" stroke="#bbb"/>')
        parts.append(f'<text x="{x}" y="{height - 8}" text-anchor="middle">{times}x</text>')
    for row, (name, ratio) in enumerate(sorted(ratios.items(), key=lambda pair: -pair[1])):
        y, length = ROW * (row + 2), round(PER_TIME * min(ratio, LONGEST))
        colour = "#1f6fb2" if ratio >= 2 else "#9dbfdd"
        parts += [
            f'<text x="{LEFT - 6}" y="{y + 10}" text-anchor="end">{name}</text>',
            f'<rect x="{LEFT}" y="{y}" width="{length}" height="{ROW - 4}" fill="{colour}"/>',
            f'<text x="{LEFT + length + 4}" y="{y + 10}">{ratio:.1f}</text>',
        ]
    size = f'width="{width}" height="{height}" font-family="sans-serif" font-size="12"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', *parts, "</svg>"])


if __name__ == "__main__":
    print(draw(speedups(json.loads(Path(sys.argv[1]).read_text()))))
