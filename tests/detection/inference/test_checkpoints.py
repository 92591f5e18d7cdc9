import socket
from pathlib import Path

import pytest
import torch

from detaug.augment.errors import InputError
from detaug.detection.inference.checkpoints import Checkpoint


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_loading_runs_no_code(tmp_path):
    torch.save({"detaug_format": 1, "config": Trap(tmp_path / "ran")}, tmp_path / "trap.pt")
    with pytest.raises(InputError, match="tensors and plain data"):
        Checkpoint.load(tmp_path / "trap.pt")
    assert not (tmp_path / "ran").exists()


def rewritten(trained, path, change):
    document = torch.load(trained / "best.pt")
    change(document)
    torch.save(document, path)
    return path


def test_a_pretrained_backbone_loads_with_no_network(trained, tmp_path, monkeypatch):
    path = rewritten(
        trained, tmp_path / "a.pt", lambda d: d["architecture"].update(pretrained=True)
    )
    monkeypatch.setattr(socket, "socket", None)
    monkeypatch.setattr(socket, "getaddrinfo", None)
    assert Checkpoint.load(path).detector().classes == 3


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda document: document.update(detaug_format=99), "format 99 is newer"),
        (lambda document: document.pop("detaug_format"), "not a detaug checkpoint"),
        (lambda document: document.pop("classes"), "damaged"),
        (lambda document: document["weights"].popitem(), "do not fit"),
    ],
)
def test_a_foreign_checkpoint_gets_a_message(trained, tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        Checkpoint.load(rewritten(trained, tmp_path / "other.pt", change)).detector()


@pytest.mark.parametrize("damage", ["empty", "cut", "flipped"])
def test_a_damaged_checkpoint_gets_a_message(detaug, trained, tmp_path, damage):
    content = bytearray((trained / "best.pt").read_bytes())
    if damage == "flipped":
        largest = max(Checkpoint.load(trained / "best.pt").weights.values(), key=torch.numel)
        content[content.index(bytes(largest.untyped_storage()[:64].tolist())) + 8] ^= 1
    else:
        del content[0 if damage == "empty" else len(content) // 2 :]
    (tmp_path / "bad.pt").write_bytes(content)
    result = detaug("eval", tmp_path / "bad.pt")
    assert (result.code, "bad.pt: damaged" in result.err) == (2, True)
