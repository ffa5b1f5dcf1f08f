"""The exchange function with one speed-up turned off, so that the benchmark shows what that one saves."""

import gc
import os
from importlib import import_module
from importlib.machinery import SourceFileLoader
from typing import Any

match os.environ["BENCH_WITHOUT"]:
    case "gc_pause":
        gc.disable = gc.freeze = lambda: None
    case "bytecode":  # only the layer's: the standard library has its own on Lambda too
        get_data = SourceFileLoader.get_data

        def without_bytecode(loader: SourceFileLoader, path: str) -> bytes:
            if path.endswith(".pyc") and "/CoreLayer/" in path:
                raise FileNotFoundError(path)
            return get_data(loader, path)

        SourceFileLoader.get_data = without_bytecode  # type: ignore[method-assign,assignment]
    case "plain_json":
        table: Any = import_module("carnet.storage.table")
        table._read_as_plain_json = lambda **_: None

handler = import_module("functions.exchange.app").handler
