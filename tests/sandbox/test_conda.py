from sandbox.host import conda
from sandbox.layout import own_cache
from sandbox.process import locked


async def test_packages_install_while_an_event_loop_runs(tmp_path):
    with locked(own_cache() / "conda.lock"):
        conda.install(own_cache(), ["tzdata"], tmp_path / "prefix")
    assert (tmp_path / "prefix/share/zoneinfo/UTC").is_file()
