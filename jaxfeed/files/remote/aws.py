"""Credentials, region and endpoint for S3, found as the AWS command line finds them.

obstore reads `AWS_*` variables but not the files in ~/.aws, so botocore does the looking.
"""

from __future__ import annotations

import datetime
import functools
from collections.abc import Mapping
from typing import Any

from jaxfeed.support.checks import optional

_TRUE = ("1", "true", "on", "yes", "y")  # as obstore reads a switch
_ENDPOINT_VARIABLES = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")
# obstore asks for credentials again this long before the time at which it is told they expire.
_OBSTORE_MARGIN_SECONDS = 300
_REUSE_SECONDS = (60, 5, 1)


def store_options(env: Mapping[str, str]) -> dict[str, Any]:
    """Arguments for obstore's `S3Store`, beyond what it reads from the environment itself."""
    is_public = env.get("AWS_SKIP_SIGNATURE", "").lower() in _TRUE
    # Only obstore knows AWS_STS_ENDPOINT.
    obstore_signs = bool(env.get("AWS_ACCESS_KEY_ID") or env.get("AWS_STS_ENDPOINT"))
    session = optional("botocore.session", "remote").Session()
    try:
        profile = session.get_scoped_config()
    except optional("botocore.exceptions", "remote").ProfileNotFound:
        if is_public or obstore_signs:
            return {}
        raise
    options: dict[str, Any] = {}
    if region := env.get("AWS_REGION") or env.get("AWS_DEFAULT_REGION") or profile.get("region"):
        options["region"] = region
    endpoint = next(filter(None, map(env.get, _ENDPOINT_VARIABLES)), None)
    if endpoint is None and (endpoint := _endpoint(session, profile)):
        options["endpoint"] = endpoint
    if endpoint and not endpoint.lower().startswith(("http://", "https://")):
        raise ValueError(f"the endpoint {endpoint!r} must begin with https:// or http://")
    if not is_public and not obstore_signs:
        options["credential_provider"] = functools.partial(_current, _credentials(session, env))
    return options


def _endpoint(session: Any, profile: Mapping[str, Any]) -> str | None:
    if session.get_config_variable("ignore_configured_endpoint_urls"):
        return None
    services = {}
    if name := profile.get("services"):
        services = session.full_config.get("services", {}).get(name)
        if not services:  # going on would send the requests to Amazon
            raise ValueError(f"the AWS profile names a section [services {name}] that is not there")
    endpoint: str | None = services.get("s3", {}).get("endpoint_url") or profile.get("endpoint_url")
    return endpoint


def _credentials(session: Any, env: Mapping[str, str]) -> Any:
    if address := env.get("AWS_METADATA_ENDPOINT"):  # obstore's name for it
        session.set_config_variable("ec2_metadata_service_endpoint", address)
    # By default one lost packet makes botocore say that the instance has no role.
    attempts = max(3, session.get_config_variable("metadata_service_num_attempts"))
    session.set_config_variable("metadata_service_num_attempts", attempts)
    credentials = session.get_credentials()
    if credentials is None:
        raise ValueError(
            "no AWS credentials were found. Set AWS_PROFILE, or AWS_ACCESS_KEY_ID and "
            "AWS_SECRET_ACCESS_KEY. For a public bucket, set AWS_SKIP_SIGNATURE=true"
        )
    return credentials


def _current(credentials: Any) -> dict[str, Any]:
    """The keys to sign with now, and for at most half of the time that they have left.

    botocore renews keys only when it is asked for them in their last minutes. obstore's own
    provider asks every 25 minutes, whenever they expire.
    """
    keys = credentials.get_frozen_credentials()
    expires_at = None
    if hasattr(credentials, "refresh_needed"):
        safe = [
            seconds for seconds in _REUSE_SECONDS if not credentials.refresh_needed(2 * seconds)
        ]
        lifetime = datetime.timedelta(seconds=_OBSTORE_MARGIN_SECONDS + max(safe, default=0))
        expires_at = datetime.datetime.now(datetime.UTC) + lifetime
    return {
        "access_key_id": keys.access_key,
        "secret_access_key": keys.secret_key,
        "token": keys.token,
        "expires_at": expires_at,
    }
