"""What a command does to its own process."""

import logging
import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest

from ortho_jax import progress

# Prints whether the kernel was advised to back a large allocation with huge pages.
ADVISED = """
import ctypes, re
from ortho_jax.cli.huge_pages import restart_with_huge_pages
restart_with_huge_pages()
block = bytearray(2**27)
middle = ctypes.addressof(ctypes.c_char.from_buffer(block, 2**26))
areas = re.findall(r"^(\\w+)-(\\w+) .*?^VmFlags:(.*?)$", open("/proc/self/smaps").read(), re.M | re.S)
print(*("hg" in flags.split() for start, end, flags in areas if int(start, 16) <= middle < int(end, 16)))
"""
MODE = Path("/sys/kernel/mm/transparent_hugepage/enabled")
ON_REQUEST = MODE.exists() and "[madvise]" in MODE.read_text() and platform.libc_ver() >= ("glibc", "2.35")


@pytest.mark.skipif(not ON_REQUEST, reason="The system gives huge pages always or never.")
@pytest.mark.parametrize(("tunables", "advised"), [("", "True"), ("glibc.malloc.hugetlb=0", "False")])
def test_the_restart_brings_huge_pages_unless_they_are_turned_off(tunables, advised):
    environment = os.environ | {"GLIBC_TUNABLES": tunables}
    assert subprocess.check_output([sys.executable, "-c", ADVISED], env=environment, text=True).strip() == advised


@pytest.mark.parametrize(("seconds", "lines"), [(60, []), (0, ["work 1/3 items", "work 2/3 items"])])
def test_a_log_gets_an_occasional_line_and_no_bar(seconds, lines, monkeypatch, caplog, capsys):
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LINES", seconds)
    monkeypatch.setattr(progress.log, "propagate", True)
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    with caplog.at_level(logging.INFO, "ortho_jax"), progress.progress_bar("work", 3, "item") as bar:
        for _ in range(3):
            bar.update()
    assert [message.partition(",")[0] for message in caplog.messages] == lines
    assert "\r" not in capsys.readouterr().err


# Prints whether its one program came from the cache.
COMPILING = """
from ortho_jax.cli import process
process.configure()
import jax
events = []
jax.monitoring.register_event_listener(lambda event, **details: events.append(event))
jax.jit(lambda x: x + 1)(1.0)
print("/jax/compilation_cache/cache_hits" in events)
"""


def test_a_compiled_program_that_was_cut_short_is_replaced(tmp_path):
    environment = os.environ | {"ORTHO_JAX_CACHE": str(tmp_path), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    environment.pop("JAX_COMPILATION_CACHE_DIR", None)

    def output():
        command = [sys.executable, "-c", COMPILING]
        return subprocess.check_output(command, env=environment, stderr=subprocess.STDOUT, text=True).strip()

    output()
    (entry,) = (tmp_path / "compiled").iterdir()
    entry.write_bytes(entry.read_bytes()[:100])
    assert [output(), output()] == ["False", "True"]
