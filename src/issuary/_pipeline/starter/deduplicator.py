import logging

from shub_workflow.issuer import IssuerScriptWithFileSystemInput
from shub_workflow.utils import get_kumo_loglevel


class Deduplicator(IssuerScriptWithFileSystemInput):
    """One instance for each slot. It passes an id on once in 30 days."""

    input_folder = "work/filtered"
    output_folder = "work/unique"
    id_field = "id"
    LOAD_DELIVERED_IDS_DAYS = 30

    def __init__(self):
        super().__init__()
        self.load_last_outputs((self.output_folder,))


if __name__ == "__main__":
    logging.basicConfig(level=get_kumo_loglevel())
    Deduplicator().run()
