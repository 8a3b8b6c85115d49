"""The example's shop, and a plain model of what its customer must get."""

import csv
import runpy
from pathlib import Path

from cloud_support import make_project
from support import ROOT

from issuary._storage import Stores

SOURCES = {"catalogue": "shop", "offers": "shop", "outlet": "outlet"}

products_in = runpy.run_path(ROOT / "example/shop/site.py")["products_in"]


def example_with(products, *more_arguments):
    if not Path("scrapy.cfg").exists():
        make_project(".")
    arguments = ", ".join(f'"{argument}"' for argument in (products, *more_arguments))
    Path("pipeline.toml").write_text((ROOT / "example/pipeline.toml").read_text().replace('"3000"', arguments))


def shop_on(day, products):
    """The price of each product, by source and SKU."""
    return {
        (source, product["sku"]): product["price"]
        for listing, source in SOURCES.items()
        for product in products_in(listing, products, day)
    }


def changes_between(before, after):
    changes = [(*key, "gone", price, None) for key, price in before.items() if key not in after]
    for key, price in after.items():
        if price != before.get(key):
            changes.append((*key, "changed" if key in before else "new", price, before.get(key)))
    return sorted(changes)


def as_changes(rows):
    def number(cell):
        return float(cell) if cell else None

    return sorted((r["source"], r["sku"], r["_change"], number(r["price"]), number(r["old_price"])) for r in rows)


def take_delivery(folder="delivery"):
    """The changes in the CSV files. Like a customer, it takes all files away."""
    store, rows = Stores(), []
    for entry in store.list_folder(folder).files:
        if entry.path.endswith(".csv"):
            rows += csv.DictReader(store.read(entry.path).decode().splitlines())
        if not Path(entry.path).name.startswith("."):
            store.delete(entry.path)
    return as_changes(rows)
