"""Runs the program inside this Python: start.py LIBRARY PROGRAM ARGUMENTS..."""

from __future__ import annotations

import ctypes
import importlib.util
import os
import signal
import sys
from pathlib import Path
from types import ModuleType

BAD_USAGE = 2


def lack() -> str:
    if sys.hexversion < 0x030A0000:
        return f"is Python {sys.version.split()[0]}, and plug-ins need 3.10 or later"
    if importlib.util.find_spec("numpy") is None:
        return "has no NumPy; install it, or activate an environment that has it"
    return ""


def import_own_package() -> None:
    """Always the program's own, since an installed package may be of another version."""
    spec = importlib.util.spec_from_file_location("warpgauge.plugin", Path(__file__).with_name("__init__.py"))
    assert spec is not None and spec.loader is not None
    plugin = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    installed = importlib.util.find_spec("warpgauge")
    if installed is None or installed.origin is None:
        vars(sys.modules.setdefault("warpgauge", ModuleType("warpgauge"))).update(plugin=plugin, __path__=[])
    spec.loader.exec_module(plugin)


def open_library(path: str) -> ctypes.CDLL:
    """As the program's `main` does: lazily, which ctypes will not, and with Google Benchmark's variables hidden."""
    hidden = {name: os.environ.pop(name) for name in list(os.environ) if name == "V" or name.startswith("BENCHMARK_")}
    system = ctypes.CDLL(None)
    dlopen, dlerror = system.dlopen, system.dlerror
    dlopen.restype, dlerror.restype = ctypes.c_void_p, ctypes.c_char_p
    handle = dlopen(os.fsencode(path), os.RTLD_LAZY)
    if not handle:
        raise OSError(os.fsdecode(dlerror()))
    os.environ.update(hidden)
    return ctypes.CDLL(path, handle=handle)


def main(path: str, *words: str) -> int:
    del sys.path[: int(Path(sys.path[0]) == Path(__file__).resolve().parent)]
    sys.argv = [words[0]]
    if lack():
        print(f"error: {sys.executable} {lack()}", file=sys.stderr)
        return BAD_USAGE
    # The program handles these itself.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.stdout = sys.stderr  # What a plug-in prints must not end up in a report.
    import_own_package()
    host = importlib.import_module("warpgauge.plugin.host.server").HOST
    try:
        library = open_library(path)
    except OSError as error:
        print(f"error: {sys.executable} cannot load the program: {error}", file=sys.stderr)
        return BAD_USAGE
    arguments = (ctypes.c_char_p * (len(words) + 1))(*map(os.fsencode, words))
    return library.warpgauge_main(len(words), arguments, ctypes.byref(host))


if __name__ == "__main__":
    status = main(*sys.argv[1:])
    sys.stderr.flush()
    os._exit(status)  # Taking PyTorch apart would take a second.
