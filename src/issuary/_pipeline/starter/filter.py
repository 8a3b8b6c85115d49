import logging

from shub_workflow.issuer import IssuerScriptWithFileSystemInput
from shub_workflow.utils import get_kumo_loglevel


class Filter(IssuerScriptWithFileSystemInput):
    """Drop what nobody wants, and send each id to the slot of its deduplicator."""

    input_folder = "work/crawled"
    output_folder = "work/filtered"
    id_field = "id"
    dedupe = False
    parallel_outputs = 4

    def process_item(self, item, input_source):
        if self.is_wanted(item):
            super().process_item(item, input_source)

    def is_wanted(self, item):
        return True


if __name__ == "__main__":
    logging.basicConfig(level=get_kumo_loglevel())
    Filter().run()
