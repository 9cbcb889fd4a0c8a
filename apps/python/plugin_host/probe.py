"""Run by the `python3` on the path. Prints one line on what it lacks, or else paths, a line each.

They are its program, its shared library, and the CUDA libraries that its packages bring.
"""

import importlib.util
import sys
import sysconfig
from pathlib import Path

version = sysconfig.get_config_var("LDVERSION")
folder = Path(sysconfig.get_config_var("LIBDIR"))
folders = [folder, folder / (sysconfig.get_config_var("MULTIARCH") or ""), Path(sys.base_prefix, "lib")]
libraries = [library for one in folders for library in sorted(one.glob(f"libpython{version}.so*"))]
if sys.hexversion < 0x030A0000:
    print(f"{sys.executable} is Python {version}, and plug-ins need 3.10 or later")
elif not libraries:
    print(f"{sys.executable} has no shared library; on Debian and Ubuntu, install libpython{version}")
elif importlib.util.find_spec("numpy") is None:
    print(f"{sys.executable} has no NumPy; install it, or activate an environment that has it")
else:
    nvidia = importlib.util.find_spec("nvidia")
    roots = (nvidia and nvidia.submodule_search_locations) or []
    print(sys.executable, libraries[0], *(one for root in roots for one in Path(root).glob("*/lib/*.so.*")), sep="\n")
