"""Follows the advice in an error message, word for word."""

import json
import re

import pytest

import jaxfeed as jf


def _balanced(text):
    depth = 0
    for at, mark in enumerate(text):
        depth += (mark == "{") - (mark == "}")
        if mark == "}" and not depth:
            return text[: at + 1]
    raise AssertionError(f"no end in {text!r}")


def pieces_of(message):
    """Each piece of advice as keyword arguments. A bare dict is for the argument named before."""
    found, name, at = [], None, 0
    pattern = re.compile(r'(?:(format_options|schema|transform)=(?:lambda \w+: )?)?(?=\{")')
    while match := pattern.search(message, at):
        name, body = match[1] or name, _balanced(message[match.end() :])
        source = match[0].partition("=")[2] + body
        found.append({name: eval(source, {"jaxfeed": jf})})  # our own message, not data
        at = match.end() + len(body)
    return found


def refused(convert, words):
    """The advice with which `convert()` is refused."""
    with pytest.raises(jf.InputError, match=words) as caught:
        convert()
    return pieces_of(str(caught.value))


def arguments_in(message):
    """Each argument that a message spells out with a JSON value, in its order."""
    found = []
    for name in re.finditer(r'(?<![\w/])(splits?|mode|format_options)=(?=["{])', message):
        found.append({name[1]: json.JSONDecoder().raw_decode(message[name.end() :])[0]})
    return found
