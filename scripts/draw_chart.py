"""The chart of accuracy against cost, from the model card's table.

python scripts/draw_chart.py docs/model-card.md docs/accuracy-and-cost.svg
"""

import math
import re
import sys
from pathlib import Path

COSTS, SCORES = (0.1, 0.3, 1, 3, 10), (0.84, 0.86, 0.88, 0.9, 0.92, 0.94)
LEFT, RIGHT, TOP, BOTTOM = 64, 560, 20, 260
ROW = re.compile(
    r"^\| (\S+)[^|]* \| (over )?([\d.]+) Y(?:, ([^|]+))? \| [^/|]*/[^/|]*/ \**([\d.]+)", re.M
)


def x_of(cost):
    return round(LEFT + (RIGHT - LEFT) * math.log(cost / COSTS[0], COSTS[-1] / COSTS[0]))


def y_of(score):
    return round(BOTTOM - (BOTTOM - TOP) * (score - SCORES[0]) / (SCORES[-1] - SCORES[0]))


def text(x, y, words, more=""):
    return f'<text x="{x}" y="{y}" {more}>{words}</text>'


def main(card, target):
    parts = ['<rect width="600" height="310" fill="white"/>']
    for cost in COSTS:
        parts += [
            f'<path d="M{x_of(cost)} {TOP}V{BOTTOM}" stroke="#ddd"/>',
            text(x_of(cost), BOTTOM + 18, cost),
        ]
    for score in SCORES:
        parts += [
            f'<path d="M{LEFT} {y_of(score)}H{RIGHT}" stroke="#ddd"/>',
            text(LEFT - 20, y_of(score) + 4, f"{score:.2f}"),
        ]
    for name, over, cost, remark, score in ROW.findall(Path(card).read_text(encoding="utf-8")):
        x, y = x_of(float(cost)), y_of(float(score))
        colour, offset = ("#0072b2", -10) if name.startswith("`") else ("#666", 20)
        note = "backbone alone" if over else remark
        parts += [
            f'<circle cx="{x}" cy="{y}" r="5" fill="{colour}"/>',
            text(x, y + offset, name.strip("`,") + f" ({note})" * bool(note), f'fill="{colour}"'),
        ]
    parts += [
        text((LEFT + RIGHT) // 2, BOTTOM + 40, "Cost of a photo on one core, in yardsticks"),
        text(-(TOP + BOTTOM) // 2, 16, "S-measure on DUTS-TE", 'transform="rotate(-90)"'),
    ]
    frame = 'viewBox="0 0 600 310" width="600" font-family="sans-serif" font-size="13"'
    start = f'<svg xmlns="http://www.w3.org/2000/svg" {frame} text-anchor="middle">'
    Path(target).write_text("\n".join([start, *parts, "</svg>\n"]), encoding="utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
