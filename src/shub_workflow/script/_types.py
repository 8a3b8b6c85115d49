from typing import Any, NewType, TypedDict

JobKey = NewType("JobKey", str)
SpiderName = NewType("SpiderName", str)
Outcome = NewType("Outcome", str)


class CommandLineProgram(TypedDict):
    """A stored command line: one value of `PROGRAMS`."""

    description: str
    command_line: list[str]


class JobDict(TypedDict, total=False):
    """A row of a job listing. Which keys it has depends on the `meta` asked for."""

    key: JobKey
    spider: SpiderName
    state: str
    tags: list[str]
    close_reason: Outcome
    spider_args: dict[str, str]
    job_cmd: list[str]
    pending_time: int
    running_time: int
    finished_time: int
    scrapystats: dict[str, Any]
    items: int
    pages: int
    errors: int
