import logging

from shub_workflow.issuer import IssuerScriptWithFileSystemInput
from shub_workflow.utils import get_kumo_loglevel


class Delivery(IssuerScriptWithFileSystemInput):
    """Write what the customer gets."""

    input_folder = "work/balanced"
    output_folder = "delivery"
    id_field = "id"
    dedupe = False
    separate_output_by_source = False
    default_filesize = 1000
    max_batch_age_secs = 10

    output_format = "csv"
    output_name = "items_{timestamp}"
    drop_fields = ("id", "input_source", "_type")
    write_manifest = True


if __name__ == "__main__":
    logging.basicConfig(level=get_kumo_loglevel())
    Delivery().run()
