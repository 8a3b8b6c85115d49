"""The benchmark job for an environment that has shub-workflow: incumbent_stage.py IN OUT"""

import os
import shutil
import sys

# It wants a key and a project even for local files. Nothing listens at this address, and nothing is sent.
os.environ.update(dict.fromkeys(("SHUB_APIURL", "SHUB_STORAGE", "SHUB_JOBQ"), "http://127.0.0.1:9/"))
os.environ.update(SH_APIKEY="dummy", PROJECT_ID="1")

from shub_workflow.issuer import IssuerScriptWithFileSystemInput


class Stage(IssuerScriptWithFileSystemInput):
    input_folder, output_folder = sys.argv.pop(1), sys.argv.pop(1)
    parallel_outputs = 10

    def __init__(self):
        super().__init__()
        self.fshelper.download_file = shutil.copyfile
        self.fshelper.upload_file = self.fshelper.cp_file

    def build_item_id(self, item):
        return item["url"]

    def get_project_running_spiders(self, *args, **kwargs):
        return set()


if __name__ == "__main__":
    Stage().run()
