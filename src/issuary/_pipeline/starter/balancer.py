import logging

from shub_workflow.issuer import IssuerScriptWithFileSystemInput
from shub_workflow.utils import get_kumo_loglevel


class Balancer(IssuerScriptWithFileSystemInput):
    """Gather the uneven batches of all sources and slots into batches of one size."""

    input_folder = "work/unique"
    output_folder = "work/balanced"
    id_field = "id"
    dedupe = False
    separate_output_by_source = False
    default_filesize = 1000
    max_batch_age_secs = 60


if __name__ == "__main__":
    logging.basicConfig(level=get_kumo_loglevel())
    Balancer().run()
