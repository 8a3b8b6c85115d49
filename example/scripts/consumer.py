import logging

from shub_workflow.issuer import IssuerScriptWithSCJobInput
from shub_workflow.utils import get_kumo_loglevel


class Consumer(IssuerScriptWithSCJobInput):
    """Turn finished spider jobs into batches of distinct products, in four slots."""

    output_folder = "work/crawled"
    id_field = "sku"
    parallel_outputs = 4


if __name__ == "__main__":
    logging.basicConfig(level=get_kumo_loglevel())
    Consumer().run()
