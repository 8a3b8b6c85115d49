import logging

from shub_workflow.issuer import IssuerScriptWithFileSystemInput
from shub_workflow.utils import get_kumo_loglevel


class Delivery(IssuerScriptWithFileSystemInput):
    """Gather the changes of all sources and slots into the tables that the customer gets."""

    input_folder = "work/changes"
    output_folder = "delivery"
    id_field = "id"
    separate_output_by_source = False

    output_format = ("csv", "parquet")
    output_name = "changes_{timestamp}"
    output_fields = ("source", "sku", "name", "price", "_change", "old_price")
    output_types = {"old_price": "float"}  # On the first day it is empty.
    write_manifest = True

    def adapt_input_item(self, item):
        item["old_price"] = item.get("_previous", {}).get("price")
        return item


if __name__ == "__main__":
    logging.basicConfig(level=get_kumo_loglevel())
    Delivery().run()
