"""Converts the errors of Google's clients to `InputError`, with the fix for each class of error."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from ope_beam.errors import InputError

VIEW_HINT = "The Storage Read API reads no views, and no external tables except BigLake. Copy the rows into a table."
_QUOTA_EXCEEDED = "quota ?exceeded|exceeded (quota|rate limit)"  # the REST API reports these with status 403


@contextmanager
def translate_errors(table_name: str, row_restriction: str = "") -> Iterator[None]:
    """`row_restriction` is the one that a request within the block sends, if any."""
    try:
        import google.cloud.bigquery_storage_v1  # noqa: F401
        from google.api_core.exceptions import GoogleAPIError, RetryError
        from google.auth.exceptions import GoogleAuthError
    except ImportError:
        raise InputError(f"Reading {table_name} needs Google's client. Install ope-beam[gcp].") from None
    try:
        yield
    except (GoogleAPIError, GoogleAuthError) as error:
        cause = error.cause if isinstance(error, RetryError) else error
        message = " ".join(str(error).split()).rstrip(".")
        raise InputError(f"Cannot read {table_name}: {message}. {_get_hint(cause, row_restriction)}".strip()) from None


def _get_hint(error: Exception, row_restriction: str) -> str:
    """Empty for an unknown error. Causes that share a status code are distinguished by the service's message."""
    from google.api_core import exceptions as api
    from google.auth import exceptions as auth

    def message_matches(pattern: str) -> bool:
        return bool(re.search(pattern, str(error), re.IGNORECASE))

    match error:
        case api.ServerError() | auth.TransportError() | OSError():
            return "The service failed or is unreachable. Check the network, and run the job again."
        case auth.GoogleAuthError() | api.Unauthorized():
            return (
                "Google's default credentials are missing or invalid. Run `gcloud auth application-default login`, "
                "or set GOOGLE_APPLICATION_CREDENTIALS. On a cluster, the workers need them too."
            )
        case api.NotFound():
            return "Check the project, dataset and table names. The table must not be deleted while it is read."
        case api.FailedPrecondition() if message_matches("session expired"):
            return (
                "A read session expires after six hours. Run the job again with more workers, or evaluate shorter "
                "periods and merge the runs."
            )
        case api.TooManyRequests() | api.Forbidden() if error.code == 429 or message_matches(_QUOTA_EXCEEDED):
            return (
                "A quota or rate limit is exceeded. Run the job later or with fewer workers, request a higher quota, "
                "or set another --billing-project."
            )
        case api.Forbidden() if message_matches("API has not been used|is disabled"):
            return "Enable the BigQuery API in the billing project, or set another --billing-project."
        case api.Forbidden() if message_matches("policy tag"):
            return "A column in use has a policy tag. The account needs the role Fine-Grained Reader on that tag."
        case api.Forbidden():
            return (
                "The account needs the role BigQuery Data Viewer on the table, and Read Session User in the billing "
                "project (see --billing-project)."
            )
        case api.BadRequest() if message_matches("non-table entities"):
            return VIEW_HINT
        case api.BadRequest() if message_matches("partition elimination"):
            return "Add a row restriction on the partitioning column: bq://project.dataset.table?day >= '2026-03-01'."
        case api.InvalidArgument() if row_restriction:
            return f"Check the row restriction {row_restriction!r}: a GoogleSQL condition, with no WHERE or subquery."
    return ""
