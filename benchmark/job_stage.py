"""The benchmark job over spider jobs: job_stage.py TARGET. It runs under Issuary and under shub-workflow."""

import logging
import uuid

from shub_workflow.issuer import IssuerScriptWithSCJobInput


class Stage(IssuerScriptWithSCJobInput):
    output_folder = "out"
    parallel_outputs = 10
    id_field = "url"
    CONSUMED_TAG = f"CONSUMED={uuid.uuid4()}"  # So that every run finds the jobs unread.


class IncumbentStage(Stage):
    def __init__(self):
        super().__init__()
        self.fshelper.upload_file = self.fshelper.cp_file

    def build_item_id(self, item):
        return item["url"]


if __name__ == "__main__":
    # urllib3 logs one line for each request, which is how they are counted.
    logging.getLogger("urllib3").setLevel(logging.DEBUG)
    logging.getLogger("urllib3").addHandler(logging.FileHandler("requests.log"))
    (Stage if hasattr(IssuerScriptWithSCJobInput, "id_field") else IncumbentStage)().run()
