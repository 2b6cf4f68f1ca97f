"""Takes the passwords and signatures out of the URLs in a text."""

import re

# One slash is what pathlib leaves of "://".
_SECRETS = re.compile(
    r"""(https?:/+)[^/\s'"]+(?=@)  # On the web, a user name alone may be a token.
    | (\w:/+)[^/\s:'"]*:[^/\s]*(?=@)
    | (\?)[\w.%-]+=[^\s'"]*""",
    re.IGNORECASE | re.VERBOSE,
)
_WEB_QUERY = re.compile(r"""(https?:/[^\s?'"]*\?)[^\s'"/]+""", re.IGNORECASE)


def without_url_secrets(text: str) -> str:
    return _WEB_QUERY.sub(r"\1***", _SECRETS.sub(r"\1\2\3***", text))
