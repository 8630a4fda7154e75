"""Requests to an object store, through obstore. A failure is an OSError that holds no credential."""

import errno
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from scalebook.errors import ConfigError, extra

SCHEMES = ("s3", "az", "gs")
_SETTINGS = ("AWS_", "AZURE_", "GOOGLE_")
# A download may take any time, so the limit that matters is on the wait between bytes.
_CLIENT: Any = {"allow_http": True, "timeout": "1d", "read_timeout": "60s"}
_RETRIES: Any = {"max_retries": 6, "retry_timeout": timedelta(minutes=3)}
_CREDENTIAL_SETTING = re.compile(rb"(?im)^\s*(aws_access_key_id|credential_|role_arn|sso_|login_session)")


class ServiceError(OSError):
    """A failure of the object store. Unlike the system's errors, it has a text but no error number."""


def client(scheme: str, bucket: str) -> Any:
    settings = tuple((name, value) for name, value in os.environ.items() if name.startswith(_SETTINGS))
    return _client(scheme, bucket, settings)


@lru_cache(maxsize=16)
def _client(scheme: str, bucket: str, settings: tuple[tuple[str, str], ...]) -> Any:
    """obstore reads the settings from the environment itself. Here they are only the cache's key."""
    from obstore.store import from_url

    options = _aws_options(bucket, dict(settings)) if scheme == "s3" else {}
    return from_url(f"{scheme}://{bucket}", client_options=_CLIENT, retry_config=_RETRIES, **options)


def _aws_options(bucket: str, settings: dict[str, str]) -> dict[str, Any]:
    """obstore neither reads AWS profiles nor asks where a bucket is."""
    # Objects are deleted one at a time anyway, and some services lack the request for many.
    options: dict[str, Any] = {"disable_bulk_delete": True}
    region = settings.get("AWS_REGION") or settings.get("AWS_DEFAULT_REGION")
    if "AWS_ACCESS_KEY_ID" not in settings and _has_profile(settings):
        with extra("aws", "an AWS profile"):
            from boto3 import Session
        with _profile_errors():
            session = Session()
            options["credential_provider"] = partial(_current_credentials, session.get_credentials())
        region = region or session.region_name
    if not region and not any(name.startswith("AWS_ENDPOINT") for name in settings):
        from pyarrow.fs import resolve_s3_region

        region = resolve_s3_region(bucket)
    if region:
        options["region"] = region
    return options


def _has_profile(settings: dict[str, str]) -> bool:
    """A file that only names a region is no reason to need boto3."""
    files = [
        Path(settings.get("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials")).expanduser(),
        Path(settings.get("AWS_CONFIG_FILE", "~/.aws/config")).expanduser(),
    ]
    texts = [file.read_bytes() for file in files if os.path.isfile(file)]
    return "AWS_PROFILE" in settings or any(map(_CREDENTIAL_SETTING.search, texts))


def _current_credentials(credentials: Any) -> dict[str, Any]:
    """botocore keeps credentials and renews them before they expire, so obstore is told to keep none."""
    with _profile_errors():
        frozen = credentials.get_frozen_credentials()
    return {
        "access_key_id": frozen.access_key,
        "secret_access_key": frozen.secret_key,
        "token": frozen.token,
        "expires_at": datetime.now(UTC),
    }


@contextmanager
def _profile_errors() -> Iterator[None]:
    try:
        yield
    except Exception:  # botocore has a class for each way in which a profile can be wrong.
        raise ServiceError("the AWS profile gives no credentials") from None


@contextmanager
def request(bucket: str) -> Iterator[None]:
    """Turn obstore's errors in the block into OSErrors, or into a ConfigError if there is no bucket."""
    from obstore import exceptions

    try:
        yield
    except exceptions.AlreadyExistsError:
        raise FileExistsError(errno.EEXIST, "") from None
    except exceptions.PreconditionError:
        raise ServiceError("it changed while it was being read") from None
    except ConfigError:
        raise
    except (exceptions.BaseError, FileNotFoundError, ValueError) as error:
        # The library's own message has the request's address and the reply, which may quote a token.
        code = re.search(r"<Code>(\w+)</Code>", str(error))
        if code and code[1] in ("NoSuchBucket", "ContainerNotFound"):
            raise ConfigError(f"there is no bucket {bucket}", "Check the address, or create it.") from None
        if isinstance(error, FileNotFoundError | exceptions.NotFoundError):
            raise FileNotFoundError(errno.ENOENT, "") from None
        if bad_key := re.search(r'Path "(.*?)" contained (empty path segment|illegal character)', str(error)):
            raise ServiceError(f"the key {bad_key[1]} is not a valid path; rename or delete it") from None
        status = re.search(r"status code: (\d{3}[ A-Za-z]*)", str(error))
        if status is None:
            raise ServiceError("the object store is out of reach, or its settings are incomplete") from None
        kind = PermissionError if status[1].startswith("403") else ServiceError
        answer = f"{status[1]} ({code[1]})" if code else status[1]
        raise kind(f"the object store answered {answer}") from None
