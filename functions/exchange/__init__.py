"""Pauses the garbage collector until `app` has started. Almost nothing that a cold start makes is garbage."""

import gc

gc.disable()
