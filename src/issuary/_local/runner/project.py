"""What the local cloud may run: the project's own spiders and scripts."""

import ast
import asyncio
import json
import sys
from pathlib import Path

from issuary._cloud.jobs import is_script, script_job_name
from issuary.errors import CloudError, ConfigurationError

LISTING_SECS = 50
"""The time limit for listing spiders. It is below the client's timeout, so that the client hears the reason."""

_LIST_SPIDERS = (
    "from scrapy.spiderloader import SpiderLoader; from scrapy.utils.project import get_project_settings;"
    "import json; print('\\n' + json.dumps(SpiderLoader.from_settings(get_project_settings()).list()))"
)


class ScrapyProject:
    """The Scrapy project in a folder, as it is at each call."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._spiders: list[str] = []
        self._listing = asyncio.Lock()

    def scripts(self) -> dict[str, Path]:
        """The scripts by job name. Those that `setup.py` registers win over `scripts/`, which wins over the root."""
        paths = [*self.root.glob("*.py"), *self.root.glob("scripts/*.py"), *self._registered_scripts()]
        # The root of a test's cloud holds only links to the real project.
        roots = self.root, (self.root / "scrapy.cfg").resolve().parent
        return {
            f"py:{path.name}": path
            for path in paths
            if path.is_file()
            and path.name not in ("setup.py", "__init__.py")
            and any(map(path.resolve().is_relative_to, roots))
        }

    def job_name_of(self, script: str) -> str:
        """The job name of a script that is given by its name or its path."""
        name, scripts = script_job_name(Path(script).name), self.scripts()
        if name not in scripts or ("/" in script and Path(script).resolve() != scripts[name].resolve()):
            raise ConfigurationError(
                f"{script} is not a script of this project: one that setup.py registers, or that lies in "
                f"{self.root} or its scripts folder. {self.describe_choices(name)}"
            )
        return name

    async def has(self, name: str) -> bool:
        if is_script(name):
            return name in self.scripts()
        async with self._listing:
            return name in self._spiders or name in await self._list_spiders()

    async def spiders(self) -> list[str]:
        async with self._listing:
            return await self._list_spiders()

    def describe_choices(self, like: str) -> str:
        kind, names = ("scripts", sorted(self.scripts())) if is_script(like) else ("spiders", self._spiders)
        return f"Its {kind} are: {', '.join(names)}." if names else f"It has no {kind}."

    async def _list_spiders(self) -> list[str]:
        """List the spiders in another process, so the server never imports the project, and sees it as it is now."""
        pipe = asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(
            sys.executable,
            "-c",
            _LIST_SPIDERS,
            cwd=self.root,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=pipe,
            stderr=pipe,
        )
        try:
            listed, complaint = await asyncio.wait_for(process.communicate(), LISTING_SECS)
        except TimeoutError:
            process.kill()
            raise CloudError(
                f"The project's spiders were not loaded in {LISTING_SECS} s. See what `scrapy list` waits for."
            ) from None
        if process.returncode:
            cause = "\n".join(complaint.decode(errors="replace").splitlines()[-6:])
            raise CloudError(
                f"The project's spiders cannot be loaded. Correct this, as `scrapy list` shows it:\n{cause}"
            )
        self._spiders = sorted(json.loads(listed.splitlines()[-1]))
        return self._spiders

    def _registered_scripts(self) -> list[Path]:
        """The scripts that the `scripts` argument of `setup.py` names, by path or pattern.

        The file is read, not run.
        """
        try:
            tree = ast.parse((self.root / "setup.py").read_bytes())
        except (OSError, SyntaxError, ValueError):
            return []
        arguments = [node.value for node in ast.walk(tree) if isinstance(node, ast.keyword) and node.arg == "scripts"]
        variables = {node.id for value in arguments for node in ast.walk(value) if isinstance(node, ast.Name)}
        for statement in ast.walk(tree):
            if isinstance(statement, ast.Assign) and ast.unparse(statement.targets[0]) in variables:
                arguments.append(statement.value)
        texts = [node.value for value in arguments for node in ast.walk(value) if isinstance(node, ast.Constant)]
        patterns = [text for text in texts if isinstance(text, str) and text.endswith(".py") and text[0] != "/"]
        return [path for pattern in patterns for path in self.root.glob(pattern)]
