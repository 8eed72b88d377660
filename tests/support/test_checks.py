import sys
import threading
import types

import pytest

import jaxfeed as jf
from jaxfeed.support.checks import optional


def test_a_missing_package_names_its_extra():
    with pytest.raises(jf.InputError, match=r"no_such\.part.*\[remote\] extra"):
        optional("no_such.part", "remote")


def test_a_submodule_waits_for_a_package_that_another_thread_is_importing(tmp_path, monkeypatch):
    gate = types.SimpleNamespace(halfway=threading.Event(), used=threading.Event())
    (tmp_path / "slow_package").mkdir()
    (tmp_path / "slow_package/part.py").write_text("import slow_package as whole")
    (tmp_path / "slow_package/__init__.py").write_text(
        "import gate\nfrom . import part\ngate.halfway.set()\ngate.used.wait(0.3)\nready = True"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "gate", gate)
    first = threading.Thread(target=optional, args=("slow_package.part", "remote"))
    first.start()
    assert gate.halfway.wait(20)
    ready = hasattr(optional("slow_package.part", "remote").whole, "ready")
    gate.used.set()
    first.join()
    assert ready
