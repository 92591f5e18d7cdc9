from types import SimpleNamespace

from detaug.detection.config import load_config
from detaug.detection.experiments import compare


def test_editing_a_plugin_that_a_policy_uses_renames_its_runs(tmp_path, monkeypatch):
    plugin, data = tmp_path / "plugin.py", SimpleNamespace(fingerprint="same")
    monkeypatch.setattr(compare, "origin", lambda op: plugin)
    using, plain = (load_config("demo", augment=name) for name in ("v0", "baseline"))
    names = []
    for text in "amount = 1", "amount = 2":
        plugin.write_text(text)
        names.append((compare.run_name(using, data), compare.run_name(plain, data)))
    assert names[0][0] != names[1][0]
    assert names[0][1] == names[1][1]
