"""Read and write objects at `s3://bucket/key`.

A missing object raises FileNotFoundError. Other failures would affect every object, so they raise
UserError.
"""

import os
from collections.abc import Callable, Iterator
from functools import cache, partial
from io import BytesIO
from pathlib import Path
from typing import Any, TypeVar

from os2e.errors import UserError
from os2e.outages import UnreachableError, despite_outages

T = TypeVar("T")
S3 = "s3://"


class NoKeysError(UserError):
    """No AWS credentials were found."""


def below(folder: str) -> Iterator[tuple[str, str]]:
    """List the objects under `folder`, recursively and in order, as (relative path, ETag)."""
    prefix, page = folder.rstrip("/") + "/", {"IsTruncated": True}
    while page["IsTruncated"]:
        token = page.get("NextContinuationToken")
        page = _page(prefix, **({"ContinuationToken": token} if token else {}))
        found: Any = page.get("Contents", [])
        yield from ((item["Key"].removeprefix(_key(prefix)), item["ETag"]) for item in found)


def etag(location: str) -> str | None:
    """An object's ETag, or None if it is missing. Uses a listing, as HEAD hides why it fails."""
    found = _page(location, MaxKeys=1).get("Contents", [])
    return next((item["ETag"] for item in found if item["Key"] == _key(location)), None)


def read(location: str, *, at_most: int) -> bytes:
    """Read the object's first `at_most` bytes."""
    return _get(location, None, lambda body, size: bytes(body.read(at_most)))


def read_if_small(location: str, *, under: int, etag: str | None = None) -> bytes | None:
    """The whole object if it is smaller than `under` bytes, else None without fetching it."""
    return _get(location, etag, lambda body, size: bytes(body.read()) if size < under else None)


def download(location: str, path: Path) -> None:
    """Download an object to `path`. The file appears whole or not at all."""
    _ask(location, lambda s3, bucket, key: s3.download_file(bucket, key, str(path)))


def upload(content: Path | bytes, location: str) -> None:
    """Write a file, or bytes, to the object at `location`."""

    def request(s3: Any, bucket: str, key: str) -> None:
        # One handle for all parts, so that a file replaced meanwhile does not arrive mixed.
        with content.open("rb") if isinstance(content, Path) else BytesIO(content) as file:
            s3.upload_fileobj(file, bucket, key)

    _ask(location, request)


def delete(location: str) -> None:
    """Delete an object. It is no error if there is none."""
    _ask(location, lambda s3, bucket, key: s3.delete_object(Bucket=bucket, Key=key))


def _get(location: str, etag: str | None, take: Callable[[Any, int], T]) -> T:
    """`take` is given the object's body and its size."""

    def request(s3: Any, bucket: str, key: str) -> T:
        reply = s3.get_object(Bucket=bucket, Key=key)
        with reply["Body"] as body:
            if etag not in (None, reply["ETag"]):
                raise OSError("it changed")
            return take(body, reply["ContentLength"])

    return _ask(location, request)


def _page(prefix: str, **options: Any) -> Any:
    return _ask(
        prefix, lambda s3, bucket, key: s3.list_objects_v2(Bucket=bucket, Prefix=key, **options)
    )


def _key(location: str) -> str:
    return location.removeprefix(S3).partition("/")[2]


def _ask(location: str, request: Callable[[Any, str, str], T]) -> T:
    return despite_outages(partial(_ask_once, location, request))


def _ask_once(location: str, request: Callable[[Any, str, str], T]) -> T:
    from boto3.exceptions import RetriesExceededError
    from botocore import exceptions as errors

    cut_off = (errors.HTTPClientError, errors.IncompleteReadError, RetriesExceededError)
    bucket = location.removeprefix(S3).partition("/")[0]
    try:
        return request(_client(_endpoint()), bucket, _key(location))
    except (errors.ConnectionError, *cut_off) as error:
        raise UnreachableError(f"{location}: S3 does not answer; check AWS_ENDPOINT_URL") from error
    except errors.NoCredentialsError as error:
        raise NoKeysError(f"{location}: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY") from error
    except errors.BotoCoreError as error:
        raise UserError(f"{location}: {error}") from error
    except errors.ClientError as error:
        code = error.response["Error"]["Code"]
        if code in ("NoSuchKey", "404"):
            raise FileNotFoundError(2, "No such object", location) from error
        if error.response["ResponseMetadata"]["HTTPStatusCode"] >= 500:
            raise UnreachableError(f"{location}: S3 is failing ({code}), or is full") from error
        raise UserError(
            f"{location}: S3 says {code}; check the bucket's name, AWS_ENDPOINT_URL, "
            "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
        ) from error


def _endpoint() -> str | None:
    variables = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "MLFLOW_S3_ENDPOINT_URL")
    return next(filter(None, map(os.environ.get, variables)), None)


@cache
def _client(endpoint: str | None) -> Any:
    import boto3
    from botocore.config import Config

    fail_fast = Config(connect_timeout=3, retries={"max_attempts": 2}, max_pool_connections=32)
    try:
        return boto3.Session().client("s3", endpoint_url=endpoint, config=fail_fast)
    except ValueError as error:
        raise UserError("AWS_ENDPOINT_URL is not an http:// or https:// address") from error
