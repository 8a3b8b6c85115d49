"""What programs may import. A change to this list is a change of the interface."""

import inspect
import pkgutil
from functools import cached_property
from importlib import import_module

import pytest

import issuary
import shub_workflow

PUBLIC = {
    "base": "CachedFinishedJobsMixin WorkFlowManager WorkFlowManagerProtocol",
    "contrib": "",
    "contrib.hubstorage": "ItemHSIssuerMixin",
    "contrib.sentry": "SentryMixin",
    "contrib.slack": "SlackMixin SlackSender",
    "crawl": """
        AsyncSchedulerCrawlManagerMixin CrawlManager CrawlManagerProtocol FullJobParams GeneratorCrawlManager
        GeneratorCrawlManagerProtocol JobParams PeriodicCrawlManager ScheduleArgs SpiderArgs StopRetry WorkFlowManager
        get_jobseq
    """,
    "errors": """
        CloudError ConfigurationError HistoryNotLoadedError HookError InputError IssuaryError MissingExtraError
        MissingFileError MissingKeyError NameTakenError NoUsableInputError NotReadyError PipelineError RecordError
        StageBusyError StateError StorageError WorkerError
    """,
    "graph": "GraphManager JobsGraphs PendingJobDict",
    "graph.task": """
        BaseTask GraphManagerProtocol JobGraphDict OnFinishKey OnFinishTarget Resource ResourceAmmount ResourcesDict
        SpiderTask Task TaskId
    """,
    "graph.utils": "get_scheduled_jobs_specs",
    "issuer": """
        ITEMTYPE PROCESS_INPUT_ARGS_TYPE InputSource IssuerItem IssuerScript IssuerScriptWithFileSystemInput
        IssuerScriptWithSCJobInput ItemId RoundReport Slot Source hash_mod
    """,
    "script": """
        ArgumentParser ArgumentParserScript ArgumentParserScriptProtocol BaseLoopScript BaseLoopScriptAsyncMixin
        BaseLoopScriptProtocol BaseScript BaseScriptProtocol CommandLineProgram JobDict JobKey Outcome SCProjectClass
        SCProjectClassProtocol SpiderName
    """,
    "testing": "CRASH_POINTS LocalCloud Result Rig run_stage",
    "utils": """
        dash_retry_decorator get_kumo_loglevel get_project_settings hashstr kumo_settings resolve_project_id
        resolve_shub_jobkey DASH_RETRY_LOGGING_LEVEL DASH_RETRY_MAX DASH_RETRY_WAIT_SECS MINS_IN_A_DAY ONE_MIN_IN_S
    """,
    "utils.alert_sender": "AlertError AlertSenderMixin",
    "utils.clone_job": "BaseClonner CloneJobScript",
    "utils.contexts": "script_args",
    "utils.dupefilter": "DupesFilterProtocol SqliteDictDupesFilter",
    "utils.futils": """
        FSHelper StoredObject check_gcs_path check_s3_path cp_file download_file empty_folder exists get_file get_glob
        get_object list_folder list_folder_files_recursive list_folder_in_ts_order list_path mv_file rm_file
        s3_credentials s3_folder_size s3_path touch upload_file upload_file_obj
    """,
    "utils.gcstorage": """
        cp_file download_file exists get_credfile_path get_file get_object list_folder list_path mv_file rm_file
        set_credential_file_environ upload_file
    """,
    "utils.hcf": "FrontierTool",
    "utils.monitor": """
        BASE_TARGET_SPIDER_STATS RESPONSE_STATUS_COUNT_RE BaseMonitor BaseMonitorProtocol SpiderStatsAggregatorMixin
    """,
    "utils.sesemail": "SESHelper SESMailSenderMixin",
    "utils.watchdog": "WATCHDOG_CHECKED_TAG WatchdogBaseScript",
}


def is_ours(thing):
    return getattr(thing, "__module__", "").startswith(("shub_workflow.", "issuary."))


def exported_by(name):
    """A package lists its names in `__all__`, and a plain module offers those that it defines."""
    module = import_module(f"shub_workflow.{name}")
    defined = [key for key, value in vars(module).items() if getattr(value, "__module__", None) == module.__name__]
    return {key: getattr(module, key) for key in getattr(module, "__all__", defined) if key[0] != "_"}


def public_modules(package):
    for found in pkgutil.iter_modules(package.__path__):
        if found.name[0] != "_":
            yield (name := f"{package.__name__}.{found.name}")
            yield from public_modules(import_module(name)) if found.ispkg else ()


def test_the_public_modules():
    assert sorted(public_modules(shub_workflow)) == [f"shub_workflow.{name}" for name in PUBLIC]


@pytest.mark.parametrize("module", PUBLIC)
def test_the_exported_names(module):
    assert sorted(exported_by(module)) == sorted(PUBLIC[module].split())


def lacking_a_docstring(name, thing):
    # A dataclass or a named tuple that has none is given its signature instead.
    if (inspect.isclass(thing) or inspect.isfunction(thing)) and (thing.__doc__ or f"{name}(").startswith(f"{name}("):
        yield name
    for key, member in inspect.getmembers(thing) if inspect.isclass(thing) else ():
        function = member.func if isinstance(member, cached_property) else getattr(member, "fget", member)
        if key[0] != "_" and inspect.isfunction(function) and is_ours(function) and not inspect.getdoc(function):
            yield function.__qualname__


@pytest.mark.parametrize("module", PUBLIC)
def test_every_public_class_function_and_method_has_a_docstring(module):
    assert {found for item in exported_by(module).items() for found in lacking_a_docstring(*item)} == set()


def test_the_names_of_issuary_and_their_docstrings():
    names = """
        Decided Preview Reject Result RoundReport Sighting StageRounds
        changes dedupe errors read release report seen snapshot
    """
    assert issuary.__all__ == dir(issuary) == names.split()
    assert [found for name in issuary.__all__ for found in lacking_a_docstring(name, getattr(issuary, name))] == []
