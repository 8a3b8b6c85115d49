"""A deduplicator with a 30-day window: history_stage.py [--invent IDS | --load FOLDER] [issuer options]"""

import time

import numpy as np

from issuary import _clock
from issuary._engine.blocks.ids import Fingerprints
from shub_workflow.issuer import IssuerScriptWithFileSystemInput

DAYS = 30


class Deduplicator(IssuerScriptWithFileSystemInput):
    input_folder, output_folder = "in", "out"
    parallel_outputs = 10
    id_field = "url"
    LOAD_DELIVERED_IDS_DAYS = DAYS

    def __init__(self):
        super().__init__()
        self.load_last_outputs(
            (self.args.load or self.output_folder,), id_field=("url",) if self.args.load else ("id",)
        )

    def add_argparser_options(self):
        super().add_argparser_options()
        self.argparser.add_argument("--invent", type=int, default=0)
        self.argparser.add_argument("--load")

    def on_start(self):
        super().on_start()
        if self.args.invent:
            self.invent_history(self.args.invent)

    def invent_history(self, total):
        """Random fingerprints, as hashing gives, go the way of real ones. Prints the longest commit."""
        stage, rng, longest = self._stage_driver.run.stage, np.random.default_rng(1), 0
        for day in reversed(range(DAYS)):
            _clock.offset = -day * 86_400
            stage.savepoint()
            for count in np.diff([*range(0, total // DAYS, 250_000), total // DAYS]):
                prints = Fingerprints(
                    rng.integers(0, 2**64, count, np.uint64), rng.integers(0, 2**32, count, np.uint32)
                )
                began = time.perf_counter()
                stage.ids.add_many(prints)
                stage.commit()
                longest = max(longest, time.perf_counter() - began)
        print(longest)


if __name__ == "__main__":
    Deduplicator().run()
