import errno
import os
import stat

import pytest

import layerkit as lk
from layerkit.model.atomic import replacing
from tests.model.helpers import Net, posix_only

pytestmark = posix_only


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "mon modèle.safetensors"
    path.write_bytes(b"old")
    return path


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


def refuse(*args, **kwargs):
    raise OSError(errno.EPERM, "Operation not permitted")


@pytest.mark.parametrize("through_link", [False, True])
@pytest.mark.parametrize("mode", [0o600, 0o666, 0o440], ids=oct)
def test_a_replaced_file_keeps_its_mode_and_gets_a_new_time(path, mode, through_link):
    shortcut = path.with_name("latest")
    shortcut.symlink_to(path.name)
    path.chmod(mode)
    os.utime(path, (0, 0))
    lk.save(Net(), shortcut if through_link else path)
    assert mode_of(path) == mode
    assert path.stat().st_mtime > 0
    assert lk.load(Net(), shortcut) == ([], [])
    assert sorted(path.parent.iterdir()) == [shortcut, path]


def test_nobody_else_can_open_the_temporary_file(path):
    with replacing(path) as temporary:
        temporary.write_bytes(b"new")
        assert mode_of(temporary.parent) == 0o700
        assert path.read_bytes() == b"old"
    assert path.read_bytes() == b"new"


def test_the_owner_and_group_stay_and_another_group_gains_nothing(path, monkeypatch):
    groups = [12345] if os.geteuid() == 0 else set(os.getgroups()) - {path.stat().st_gid}
    if not groups:
        pytest.skip("needs root, or a user with a second group")
    owner = (os.geteuid() or 12345, min(groups))
    os.chown(path, *owner)
    path.chmod(0o660)
    lk.save(Net(), path)
    assert (path.stat().st_uid, path.stat().st_gid, mode_of(path)) == (*owner, 0o660)
    monkeypatch.setattr(os, "chown", refuse)
    lk.save(Net(), path)
    assert mode_of(path) == 0o600


def test_a_file_system_without_permissions(path, monkeypatch):
    monkeypatch.setattr(os, "chmod", refuse)
    for file in (path, path.with_name("new")):
        lk.save(Net(), file)
        assert lk.load(Net(), file) == ([], [])


@pytest.mark.parametrize(("umask", "mode"), [(0o002, 0o664), (0o177, 0o600)])
def test_a_new_file_follows_the_umask(tmp_path, umask, mode):
    before = os.umask(umask)
    try:
        lk.save(Net(), tmp_path / "new")
    finally:
        os.umask(before)
    assert mode_of(tmp_path / "new") == mode
