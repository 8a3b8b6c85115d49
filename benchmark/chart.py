"""Draw the figures of the last run on the three corpora as bars."""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# No colour is so light or so dark that it fades into a white or a black page.
TEXT, PEER, OURS = "#777f89", "#9aa3ad", "#2f81f7"
ROWS = {
    "polars": ("Polars", PEER),
    "polars-text": ("Polars, as text", PEER),
    "duckdb": ("DuckDB", PEER),
    "parallel": ("Issuary, parallel hooks", OURS),
    "command": ("issuary dedupe", OURS),
}
NAMES_WIDTH, PANEL_WIDTH, LONGEST_BAR, TOP, ROW_HEIGHT = 155, 222, 100, 30, 32


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{words}</text>'


def memory(megabytes: float) -> str:
    return f"{megabytes / 1000:.1f} GB" if megabytes >= 1000 else f"{megabytes:.0f} MB"


def panel(left: int, title: str, figures: dict) -> Iterator[str]:
    yield text(left, 18, title, 'font-weight="600" font-size="14"')
    slowest = max(figures[name]["seconds"] for name in ROWS)
    for row, (name, (_, colour)) in enumerate(ROWS.items()):
        seconds, top = figures[name]["seconds"], TOP + row * ROW_HEIGHT
        width = LONGEST_BAR * seconds / slowest
        yield f'<rect x="{left}" y="{top}" width="{width:.1f}" height="22" rx="2" fill="{colour}"/>'
        label = f'<tspan font-weight="600">{seconds:.1f} s</tspan>, {memory(figures[name]["megabytes"])}'
        yield text(left + width + 6, top + 16, label)


def chart(corpora: dict) -> Iterator[str]:
    bottom = TOP + len(ROWS) * ROW_HEIGHT
    yield (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{NAMES_WIDTH + len(corpora) * PANEL_WIDTH}" '
        f'height="{bottom + 20}" font-family="Helvetica, Arial, sans-serif" font-size="13" fill="{TEXT}">'
    )
    for row, (title, _) in enumerate(ROWS.values()):
        yield text(NAMES_WIDTH - 10, TOP + row * ROW_HEIGHT + 16, title, 'text-anchor="end"')
    for column, (title, figures) in enumerate(corpora.items()):
        yield from panel(NAMES_WIDTH + column * PANEL_WIDTH, title, figures)
    yield text(NAMES_WIDTH, bottom + 12, "Time and peak memory to drop repeats and write 10 gzipped slots.")
    yield "</svg>\n"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--figures", type=Path, default=ROOT / "build" / "benchmark" / "speed.json")
    parser.add_argument("--to", type=Path, default=ROOT / "docs" / "speed.svg")
    args = parser.parse_args()
    args.to.write_text("\n".join(chart(json.loads(args.figures.read_text()))))
