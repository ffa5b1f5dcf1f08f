"""msgspec's structs do not enforce abstract members at run time, so tests look for them."""

import inspect


def left_abstract(kind):
    members = {name: inspect.getattr_static(kind, name, None) for name in dir(kind)}
    return [name for name, member in members.items() if getattr(member, "__isabstractmethod__", False)]
