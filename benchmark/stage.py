"""The benchmark job as an issuer: stage.py FRONT_END --input-folder IN --output-folder OUT"""

import os
import sys

from shub_workflow.issuer import IssuerScriptWithFileSystemInput


class Declared(IssuerScriptWithFileSystemInput):
    parallel_outputs = 10
    id_field = "url"


class Hooks(IssuerScriptWithFileSystemInput):
    parallel_outputs = 10

    def build_item_id(self, item):
        return item["url"]


class ParallelHooks(Hooks):
    parallel_workers = os.cpu_count()


if __name__ == "__main__":
    {"declared": Declared, "hooks": Hooks, "parallel": ParallelHooks}[sys.argv[1]](sys.argv[2:]).run()
