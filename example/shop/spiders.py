import scrapy


class ShopSpider(scrapy.Spider):
    """Pages through one listing. The spider argument `site` is the shop's address."""

    canonical_name = "shop"

    async def start(self):
        yield scrapy.Request(f"{self.site}/{self.name}/0")

    def parse(self, response):
        for product in response.css("li"):
            yield {
                "sku": product.attrib["data-sku"],
                "name": product.css("h2::text").get(),
                "price": float(price) if (price := product.css("b::text").get()) else None,
            }
        yield from response.follow_all(css="a[rel=next]")


class CatalogueSpider(ShopSpider):
    name = "catalogue"


class OffersSpider(ShopSpider):
    name = "offers"


class OutletSpider(ShopSpider):
    name = canonical_name = "outlet"
