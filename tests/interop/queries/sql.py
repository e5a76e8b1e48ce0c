"""SQL that is written once, and read in two ways: with our functions, and without them."""

import re

FORK = re.compile(r"«([^¦]*)¦([^»]*)»")


def either(with_functions, without):
    """A piece of SQL that has two spellings. Both may hold such pieces themselves."""
    return f"«{ours(with_functions)}¦{plain(without)}»"


def ours(sql):
    return FORK.sub(r"\1", sql)


def plain(sql):
    return FORK.sub(r"\2", sql)
