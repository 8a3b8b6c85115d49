import logging

from shub_workflow.issuer import IssuerScriptWithSCJobInput
from shub_workflow.utils import get_kumo_loglevel


class Consumer(IssuerScriptWithSCJobInput):
    """Turn finished spider jobs into batches."""

    output_folder = "work/crawled"
    id_field = "url"  # The field that tells your items apart.

    def adapt_input_item(self, item):
        if "id" in item:
            item["item_id"] = item.pop("id")  # The stages use `id` for their own purposes.
        return item


if __name__ == "__main__":
    logging.basicConfig(level=get_kumo_loglevel())
    Consumer().run()
