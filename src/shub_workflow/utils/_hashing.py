import hashlib


def hashstr(text: str) -> str:
    """The SHA-1 of the UTF-8 text, in hexadecimal."""
    return hashlib.sha1(text.encode(), usedforsecurity=False).hexdigest()
