"""Requests to an object store, through obstore. A failure is an OSError that holds no credential."""

import errno
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import lru_cache
from pathlib import Path
from typing import Any

from scalebook.errors import extra

SCHEMES = ("s3", "az", "gs")
_SETTINGS = ("AWS_", "AZURE_", "GOOGLE_")
# A download may take any time, so only a silence ends it.
_CLIENT: Any = {"allow_http": True, "timeout": "1d", "read_timeout": "60s"}
_RETRIES: Any = {"max_retries": 6, "retry_timeout": timedelta(minutes=3)}


class ServiceError(OSError):
    """Unlike the system's errors it has no number, and its text is all that there is to tell."""


def client(scheme: str, bucket: str) -> Any:
    settings = tuple(pair for pair in os.environ.items() if pair[0].startswith(_SETTINGS))
    return _client(scheme, bucket, settings)


@lru_cache(maxsize=16)
def _client(scheme: str, bucket: str, settings: tuple[tuple[str, str], ...]) -> Any:
    """obstore reads the settings from the environment itself. Here they only tell clients apart."""
    from obstore.store import from_url

    options = _aws_options(bucket, dict(settings)) if scheme == "s3" else {}
    return from_url(f"{scheme}://{bucket}", client_options=_CLIENT, retry_config=_RETRIES, **options)


def _aws_options(bucket: str, settings: dict[str, str]) -> dict[str, Any]:
    """obstore neither reads AWS profiles nor asks where a bucket is."""
    options: dict[str, Any] = {}
    saved = settings.get("AWS_SHARED_CREDENTIALS_FILE", os.path.expanduser("~/.aws/credentials"))
    if "AWS_ACCESS_KEY_ID" not in settings and ("AWS_PROFILE" in settings or Path(saved).is_file()):
        with extra("aws", "an AWS profile"):
            from obstore.auth.boto3 import Boto3CredentialProvider
        try:
            options["credential_provider"] = Boto3CredentialProvider()
        except Exception:  # botocore has a class for each way in which a profile can be wrong.
            raise PermissionError("the AWS profile gives no credentials") from None
    if not any(re.fullmatch(r"AWS_((DEFAULT_)?REGION|ENDPOINT\w*)", name) for name in settings):
        from pyarrow.fs import resolve_s3_region

        options["region"] = resolve_s3_region(bucket)
    return options


@contextmanager
def request() -> Iterator[None]:
    from obstore import exceptions

    try:
        yield
    except exceptions.AlreadyExistsError:
        raise FileExistsError(errno.EEXIST, "") from None
    except exceptions.PreconditionError:
        raise ServiceError("it changed while it was being read") from None
    except (exceptions.BaseError, FileNotFoundError, ValueError) as error:
        # The library's own message has the request's address and the reply, which may quote a token.
        code = re.search(r"<Code>(\w+)</Code>", str(error))
        if code and code[1] in ("NoSuchBucket", "ContainerNotFound"):
            raise NotADirectoryError("there is no such bucket") from None
        if isinstance(error, FileNotFoundError | exceptions.NotFoundError):
            raise FileNotFoundError(errno.ENOENT, "") from None
        if bad_key := re.search(r'Path "(.*?)" contained (empty path segment|illegal character)', str(error)):
            raise ServiceError(f"the key {bad_key[1]} is not a valid path; rename or delete it") from None
        status = re.search(r"status code: (\d{3}[ A-Za-z]*)", str(error))
        if status is None:
            raise ServiceError("the object store is out of reach, or its settings are incomplete") from None
        raise ServiceError(
            f"the object store answered {status[1]}{f' ({code[1]})' if code else ''}"
        ) from None
