"""Write a seeded folder of crawl-like batch files (.jl.gz).

Shapes: links (~170 B a record), products (~1 kB), articles (~10 kB). The id is `url`. A repeated
url comes with fresh values in its other fields, as it does when a page is crawled twice.
"""

import argparse
import gzip
import io
import itertools
import json
import random
from collections.abc import Iterator
from pathlib import Path

SOURCES = ("shop_de", "shop_us", "market", "outlet")
SYLLABLES = [c + v for c in "bcdfghklmnprstvwz" for v in ("a", "e", "i", "o", "u", "en", "er", "al")]
ACCENTED = ("größe", "café", "niño", "цена", "価格", "“new”")


class Prose:
    """Text with Zipf-distributed words, so that it compresses about as well as real pages do."""

    def __init__(self, rng: random.Random) -> None:
        self.rng = rng
        vocabulary = ["".join(rng.choices(SYLLABLES, k=1 + min(3, rank // 200))) for rank in range(30_000)]
        vocabulary[150:156] = ACCENTED
        weights = list(itertools.accumulate(1 / rank for rank in range(1, len(vocabulary) + 1)))
        self.stream = rng.choices(vocabulary, cum_weights=weights, k=1_000_000)

    def words(self, count: int) -> list[str]:
        start = self.rng.randrange(len(self.stream) - count)
        return self.stream[start : start + count]

    def text(self, count: int) -> str:
        return " ".join(self.words(count))


def make_record(shape: str, page: int, rng: random.Random, prose: Prose) -> dict:
    source = SOURCES[page % len(SOURCES)]
    record = {
        "source": source,
        "url": f"https://www.{source.replace('_', '-')}.example/p/{page * 2654435761 % 2**32:08x}/{page}",
        "title": prose.text(rng.randint(3, 9)),
        "crawled_at": f"2026-12-{rng.randint(1, 28):02}T{rng.randint(0, 23):02}:{rng.randint(0, 59):02}:00Z",
    }
    if shape == "products":
        record |= {
            "price": rng.randint(99, 99_999) / 100,
            "in_stock": rng.random() < 0.8,
            "brand": prose.text(1) if rng.random() < 0.9 else None,
            "breadcrumbs": prose.words(rng.randint(2, 5)),
            "rating": {"value": rng.randint(10, 50) / 10, "count": rng.randint(0, 5000)},
            "images": [f"https://img.example/{rng.getrandbits(64):016x}.jpg" for _ in range(rng.randint(1, 4))],
            "attributes": [{"name": prose.text(1), "value": prose.text(2)} for _ in range(rng.randint(1, 5))],
            "description": prose.text(rng.randint(30, 110)),
        }
    elif shape == "articles":
        record |= {"tags": prose.words(4), "body": "\n".join(prose.text(120) for _ in range(rng.randint(5, 22)))}
    return record


def crawl(shape: str, count: int, repeats: float, seed: int) -> Iterator[dict]:
    rng = random.Random(seed)
    prose, unique = Prose(rng), 0
    for _ in range(count):
        if unique and rng.random() < repeats:
            page = rng.randrange(unique)
        else:
            page, unique = unique, unique + 1
        yield make_record(shape, page, rng, prose)


def write_files(folder: Path, lines: Iterator[str], per_file: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for number, first in enumerate(lines):
        path = folder / f"crawl_20261201T000000.{number:06}.jl.gz"
        with io.TextIOWrapper(gzip.GzipFile(path, "wb", 4, mtime=0), "utf-8") as file:
            file.writelines(f"{line}\n" for line in itertools.chain([first], itertools.islice(lines, per_file - 1)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--shape", choices=("links", "products", "articles"), default="products")
    parser.add_argument("--records", type=int, default=500_000)
    parser.add_argument("--per-file", type=int, default=10_000)
    parser.add_argument("--repeats", type=float, default=0.3, help="share of records whose url came before")
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()

    write_files(args.folder, map(json.dumps, crawl(args.shape, args.records, args.repeats, args.seed)), args.per_file)


if __name__ == "__main__":
    main()
