"""S3 through s3fs, with a limit on how long a server may keep us waiting."""

import asyncio
from typing import Any

from s3fs import S3FileSystem

ANSWER_SECONDS = 60
_SLOWEST_UPLOAD = 50_000  # bytes a second


class BoundedS3(S3FileSystem):
    """Left alone, s3fs tries a read for half an hour, and waits for ever on an upload that stalls."""

    async def _call_s3(self, method: str, *arguments: Any, **options: Any) -> Any:  # pyright: ignore[reportIncompatibleMethodOverride]
        seconds = ANSWER_SECONDS + len(options.get("Body", b"")) // _SLOWEST_UPLOAD
        try:
            return await asyncio.wait_for(super()._call_s3(method, *arguments, **options), seconds)
        except TimeoutError:  # which s3fs would take as a reason to try again
            raise ConnectionError(f"the server gave no answer in {seconds} s") from None
        except PermissionError:
            if method in ("head_object", "get_object") and await self._lacks(
                options["Bucket"], options["Key"]
            ):
                raise FileNotFoundError(f"{options['Bucket']}/{options['Key']}") from None
            raise

    async def _lacks(self, bucket: str, key: str) -> bool:
        """Credentials that may list only one folder can be denied a key in it that does not exist."""
        listed = await self._call_s3("list_objects_v2", Bucket=bucket, Prefix=key, MaxKeys=1)
        return all(each["Key"] != key for each in listed.get("Contents", ()))
