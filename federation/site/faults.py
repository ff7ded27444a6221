"""What a site may tell the coordinator about a failure."""

import os

from federation.errors import FedsurvError
from federation.site.exchange import StoreFailed
from federation.site.notices import MAX_REASON, Fault
from federation.study.problems import without_row_counts


def safe_fault(site: str, error: Exception) -> Fault:
    """Other libraries quote cells in their errors, so only our own messages are passed on."""
    if isinstance(error, FedsurvError):
        reason = without_row_counts(str(error))
        if site not in reason or isinstance(error, StoreFailed):
            reason = f"Site {site}: {reason}"
        if error.private:
            reason += " At the site, `fedsurv check` and errors.log show the rows."
    elif isinstance(error, OSError) and error.errno:
        reason = (
            f"Site {site} cannot read or write one of its files: {os.strerror(error.errno)}. "
            "Check the space and the permissions on its disk."
        )
    elif isinstance(error, MemoryError):
        reason = f"Site {site} ran out of memory. Give it more, or use smaller settings."
    else:
        reason = f"Site {site} failed with {type(error).__name__}; the details are in its own errors.log."
    transient = isinstance(error, OSError | MemoryError)
    return Fault(kind="crashed" if transient else "failed", reason=reason[:MAX_REASON])
