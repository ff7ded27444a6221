import pytest

from federation.errors import FedsurvError
from fedsurv.servers import programs


def test_a_program_on_the_path_comes_first(monkeypatch, tmp_path):
    (tmp_path / "minio").touch(mode=0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert programs.find_program("minio", "minio-server") == tmp_path / "minio"


def test_an_interrupted_download_is_tried_again_and_a_whole_one_is_kept(monkeypatch, tmp_path):
    calls = []

    async def install(package, prefix, downloads):
        calls.append(package)
        (prefix / "bin").mkdir(parents=True, exist_ok=True)
        (prefix / "bin" / "minio").touch()
        if len(calls) == 1:
            raise RuntimeError("connection reset")

    monkeypatch.setattr(programs, "_install", install)
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with pytest.raises(FedsurvError, match="connection reset\nCheck the network, or install `minio`"):
        programs.find_program("minio", "minio-server")
    for _ in range(2):
        assert programs.find_program("minio", "minio-server") == tmp_path / "fedsurv/minio/bin/minio"
    assert len(calls) == 2
