"""The first code that the program's interpreter runs. It makes modules of the sources that the program carries."""

import importlib.util
import sys
from types import ModuleType


def _add_module(name: str, source: str = "") -> ModuleType:
    module = sys.modules[name] = ModuleType(name)
    module.__package__ = name.rpartition(".")[0]
    if not module.__package__:
        module.__path__ = []
    exec(compile(source, f"<warpgauge {name}>", "exec"), vars(module))
    return module


def install(sources: dict[str, str], entry_address: int, last_words: int) -> None:
    installed = importlib.util.find_spec("warpgauge")
    # Always the program's own, since an installed package may be of another version.
    plugin = _add_module("warpgauge.plugin", sources.pop("plugin"))
    if installed is None or installed.origin is None:
        vars(_add_module("warpgauge"))["plugin"] = plugin
    _add_module("plugin_host")
    for name, source in sources.items():
        _add_module(f"plugin_host.{name}", source)
    sys.modules["plugin_host.server"].start(entry_address, last_words)
