"""The cloud's key, and the keys that it derives for its jobs."""

import base64
import hmac
import os
import secrets
from pathlib import Path

OWNER = "owner"


class CloudKeys:
    """The keys of a local cloud. The owner's is made at the first start, in a file that only the owner can read."""

    def __init__(self, path: Path) -> None:
        with open(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+") as file:
            os.fchmod(file.fileno(), 0o600)
            if not (key := file.read()):
                key = secrets.token_hex(16)
                file.write(key)
        self.master = key

    def job_token(self, job_key: str) -> str:
        return hmac.digest(self.master.encode(), job_key.encode(), "sha256")[:16].hex()

    def job_api_key(self, job_key: str) -> str:
        return f"{job_key.replace('/', '-')}.{self.job_token(job_key)}"

    def caller(self, authorization: str) -> str | None:
        """`OWNER`, or the key of the job that calls, or None for a stranger.

        The owner's key may be the user, the password or a bearer token, as not every client can read each from a file.
        """
        scheme, _, credentials = authorization.partition(" ")
        if scheme.lower() == "bearer":
            return OWNER if self._is_master(credentials) else None
        try:
            user, _, password = base64.b64decode(credentials).decode("ascii").partition(":")
        except ValueError:
            return None
        if self._is_master(user) or self._is_master(password):
            return OWNER
        job_key, _, token = (user, "", password) if password else user.replace("-", "/").partition(".")
        return job_key if hmac.compare_digest(token, self.job_token(job_key)) else None

    def _is_master(self, text: str) -> bool:
        return hmac.compare_digest(text.encode(), self.master.encode())
