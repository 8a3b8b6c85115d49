"""A site that changes every day, the accidents that befall its crawls, and a customer who checks what arrives."""

from collections import Counter
from itertools import count
from typing import NamedTuple

SIZES = {"catalogue": 120, "outlet": 60}
"""By source, which is also the name of its spider."""


class Part(NamedTuple):
    """One source's share of a crawl."""

    source: str
    records: list
    sign: str | None = None
    """What shows that it is not whole: "died", "lost pages" or "lost a page"."""


class Site:
    """A price only ever rises, so an older value is a lower one. No SKU is used twice."""

    def __init__(self, rng):
        self._rng, self._numbers = rng, count()
        self.most_daily_turnover = 2
        self.prices = {source: {} for source in SIZES}
        for source, size in SIZES.items():
            self._add(source, size)

    def _add(self, source, size):
        self.prices[source] |= {f"P{next(self._numbers)}": self._rng.randrange(50, 200) for _ in range(size)}

    def turn_over(self, source, size):
        for sku in self._rng.sample(sorted(self.prices[source]), size):
            del self.prices[source][sku]
        self._add(source, size)

    def move_on(self):
        for source, prices in self.prices.items():
            self.turn_over(source, self._rng.randint(0, self.most_daily_turnover))
            for sku in self._rng.sample(sorted(prices), len(prices) // 4):
                prices[sku] += self._rng.randint(1, 3)

    def crawl(self):
        return {
            source: Part(source, [{"source": source, "sku": sku, "price": price} for sku, price in prices.items()])
            for source, prices in self.prices.items()
        }

    def all_prices(self):
        return {sku: price for prices in self.prices.values() for sku, price in prices.items()}


class Customer:
    """Applies the changes to a copy, and fails on any that is wrong."""

    def __init__(self, site):
        self.copy, self._site, self._highest = {}, site, {}
        self._unexplained_absences, self._may_go = Counter(), set()

    def note(self, part):
        """A live id may go only if crawls with no sign of a loss have lacked it again and again."""
        crawled = {record["sku"] for record in part.records}
        for sku in self._site.prices[part.source]:
            if sku in crawled:
                self._unexplained_absences[sku] = 0
            elif part.sign in (None, "lost a page") and 2 * len(crawled) >= SIZES[part.source]:
                self._unexplained_absences[sku] += 1
                if self._unexplained_absences[sku] >= 2:
                    self._may_go.add(sku)

    def receive(self, changes):
        live = self._site.all_prices()
        for change in changes:
            sku, price = change["sku"], change["price"]
            assert (sku in self.copy) == (change["_change"] != "new"), f"{change} does not fit the copy"
            if change["_change"] == "gone":
                assert sku not in live or sku in self._may_go, f"{sku} is live"
                del self.copy[sku]
                continue
            assert isinstance(price, int), f"{change} is garbled"
            assert self._highest.get(sku, 1) <= price < 1000, f"{change} is garbled, or older than what was delivered"
            self.copy[sku] = self._highest[sku] = price


class Days:
    """Each public method but `play` is one day. `way` takes crawls to a tracker, and gives what that delivers."""

    def __init__(self, rng, way):
        self._rng, self._way, self.site = rng, way, Site(rng)
        self.customer = Customer(self.site)

    def play(self, name):
        self._way.next_day()
        self.site.move_on()
        getattr(self, name)()

    def _put(self, parts):
        for part in parts:
            self.customer.note(part)
        self._way.put(list(parts))

    def _track(self):
        self.needs_a_person = self._way.track()
        self.customer.receive(self._way.take_changes())

    def _crawl_with(self, spoil):
        """One source's part is spoilt."""
        parts, source = self.site.crawl(), self._rng.choice(list(SIZES))
        parts[source] = spoil(parts[source])
        self._put(parts.values())

    def _without_pages(self, part, share):
        size = max(1, int(len(part.records) * share))
        start = self._rng.randint(0, len(part.records) - size)
        return part._replace(records=part.records[:start] + part.records[start + size :])

    def _die(self):
        def cut(part):
            return Part(part.source, part.records[: self._rng.randrange(len(part.records))], "died")

        self._crawl_with(cut)

    def good(self):
        self._put(self.site.crawl().values())
        self._track()

    def dies(self):
        self._die()
        self._track()

    def is_rerun(self):
        self._die()
        if self._rng.random() < 0.5:
            self._track()
        self._way.pass_hours(2)
        self.good()

    def is_skipped(self):
        """The crawl runs, and the tracker does not."""
        self._put(self.site.crawl().values())

    def is_doubled(self):
        self.is_skipped()
        self._way.pass_hours(2)
        self.site.move_on()
        self.good()

    def is_late(self):
        arrive = self._way.begin_late(list(self.site.crawl().values()))
        self.play("good")
        arrive()
        self._track()

    def loses_pages(self):
        self._crawl_with(
            lambda part: self._without_pages(part, self._rng.uniform(0.06, 0.4))._replace(sign="lost pages")
        )
        self._track()

    def loses_a_page(self):
        self._crawl_with(lambda part: self._without_pages(part, 0)._replace(sign="lost a page"))
        self._track()

    def meets_a_captcha(self):
        self._crawl_with(lambda part: self._without_pages(part, self._rng.uniform(0.25, 0.7)))
        self._track()

    def has_a_broken_selector(self):
        garble = self._rng.choice([lambda price: 0, lambda price: None, lambda price: "N/A", lambda price: price * 100])
        self._crawl_with(lambda part: part._replace(records=[r | {"price": garble(r["price"])} for r in part.records]))
        self._track()

    def lacks_a_source(self):
        self._crawl_with(lambda part: part._replace(records=[]))
        self._track()

    def turns_over(self):
        source = self._rng.choice(list(SIZES))
        self.site.turn_over(source, int(SIZES[source] * self._rng.uniform(0.2, 0.45)))
        self.good()


ACCIDENTS = [
    *("dies", "is_rerun", "is_skipped", "is_doubled", "is_late", "loses_pages", "loses_a_page"),
    *("has_a_broken_selector", "lacks_a_source"),
]
UNUSUAL_ABSENCES = ["meets_a_captcha", "turns_over"]
"""More than two of these in a week would be usual, and could no longer be told from an ordinary day."""


def draw_accidents(rng):
    days = [*rng.choices([*ACCIDENTS, "good"], k=5), *rng.choices(UNUSUAL_ABSENCES, k=rng.randint(0, 2))]
    rng.shuffle(days)
    return days
