from dataclasses import dataclass, field


@dataclass(frozen=True)
class Access:
    """What a script says about reaching S3. The rest comes from the environment and the usual files."""

    aws_key: str | None = field(default=None, repr=False)
    aws_secret: str | None = field(default=None, repr=False)
    aws_role: str | None = None
    aws_external_id: str | None = field(default=None, repr=False)
    acl: str | None = None
    """A canned ACL for all that is written."""
