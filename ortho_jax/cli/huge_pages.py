"""Asks glibc for huge pages, which takes a restart of the process.

XLA maps its scratch memory afresh at each training step, and faulting that in 4 KiB at a time is
slow. docs/performance.md has the gain. glibc reads the setting only as a process starts.
"""

import os
import platform
import sys

_TUNABLE = "glibc.malloc.hugetlb"


def restart_with_huge_pages() -> None:
    """Replaces this process by the same command with huge pages on, unless the user has chosen a setting."""
    tunables = os.environ.get("GLIBC_TUNABLES", "")
    nothing_has_run = "jax" not in sys.modules
    if platform.libc_ver()[0] == "glibc" and _TUNABLE not in tunables and nothing_has_run:
        os.environ["GLIBC_TUNABLES"] = ":".join(filter(None, [tunables, f"{_TUNABLE}=1"]))
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])
