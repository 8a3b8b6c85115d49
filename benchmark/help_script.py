from shub_workflow.script import BaseScript


class Script(BaseScript):
    def run(self):
        pass


Script().run()
