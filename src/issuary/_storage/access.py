from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Access:
    """The S3 keys and options that a script gives. The rest comes from the environment and AWS's files."""

    aws_key: str | None = field(default=None, repr=False)
    aws_secret: str | None = field(default=None, repr=False)
    aws_role: str | None = None
    aws_external_id: str | None = field(default=None, repr=False)
    creation_headers: Mapping[str, str] = field(default_factory=dict, hash=False)
    """The ACL and the encryption of every object that is written."""
    aws_token: str | None = field(default=None, repr=False)
    aws_region: str | None = None
