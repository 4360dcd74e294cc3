#!/usr/bin/env python3
"""Draws the table that `cargo bench` prints, read from standard input, as an SVG on standard output."""

import math
import sys
from html import escape

WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM = 760, 420, 64, 610, 36, 368
COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#8c6d00"]


def text(x: float, y: float, words: str, anchor: str = "middle", colour: str = "#333") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" fill="{colour}">{escape(words)}</text>'


def line(points: list[tuple[float, float]], colour: str, extra: str = "") -> str:
    path = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
    return f'<polyline points="{path}" fill="none" stroke="{colour}" {extra}/>'


def main() -> None:
    rows = [[cell.strip() for cell in row.split("|")[1:-1]] for row in sys.stdin if row.startswith("|")]
    names = rows[0][1:]
    bare = next([float(cell) for cell in row[1:]] for row in rows if row[0].startswith("Bare"))
    changed = [row for row in rows if row[0].endswith("changed")]
    runs = {int(row[0].split()[0]): [float(cell.split()[0]) for cell in row[1:]] for row in changed}
    times = bare + [time for row in runs.values() for time in row]
    low, high = math.floor(math.log10(min(times))), math.ceil(math.log10(max(times)))

    def x(size: float) -> float:
        return LEFT + (RIGHT - LEFT) * math.log10(size) / math.log10(max(runs))

    def y(time: float) -> float:
        return BOTTOM - (BOTTOM - TOP) * (math.log10(time) - low) / (high - low)

    parts = [f'<rect width="{WIDTH}" height="{HEIGHT}" fill="white"/>']
    parts += [text(LEFT, 20, "Milliseconds for one run (dashed: the bare query)", "start")]
    parts += [text((LEFT + RIGHT) / 2, HEIGHT - 12, "Order lines changed")]
    for time in (10**power for power in range(low, high + 1)):
        parts += [line([(LEFT, y(time)), (RIGHT, y(time))], "#ddd"), text(LEFT - 8, y(time) + 4, f"{time:,}", "end")]
    for size in (10**power for power in range(int(math.log10(max(runs))) + 1)):
        parts += [line([(x(size), TOP), (x(size), BOTTOM)], "#ddd"), text(x(size), BOTTOM + 18, f"{size:,}")]
    for at, (name, colour) in enumerate(zip(names, COLOURS, strict=True)):
        parts += [line([(LEFT, y(bare[at])), (RIGHT, y(bare[at]))], colour, 'stroke-dasharray="5 4"')]
        parts += [line([(x(size), y(row[at])) for size, row in runs.items()], colour, 'stroke-width="2"')]
        parts += [text(RIGHT + 20, TOP + 16 + 20 * at, name, "start", colour)]
    frame = f'viewBox="0 0 {WIDTH} {HEIGHT}" font-family="sans-serif" font-size="13"'
    print(f'<svg xmlns="http://www.w3.org/2000/svg" {frame}>', *parts, "</svg>", sep="\n")


if __name__ == "__main__":
    main()
