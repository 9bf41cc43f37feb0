import re
from pathlib import Path

import pytest
from consumers import ROOT, SMALLEST, build_and_run, configure, recipe, run

LIBRARIES = ["libopsrunner.so", "libopsrunner_models.so"]


def library(prefix, name):
    (found,) = prefix.rglob(name)
    return found


def test_a_consumer_builds_from_a_moved_prefix_without_cuda(prefix, tmp_path):
    build = configure(tmp_path, recipe("find_package"), SMALLEST, f"-DCMAKE_PREFIX_PATH={prefix}")
    assert "bf16[7, 1024]" in build_and_run(build)
    assert str(prefix) in run("ldd", build / "service")
    headers = run("ninja", "-C", build, "-t", "deps").replace(str(tmp_path), "")
    assert "runner/runner.h" in headers
    assert not re.search("cuda|spdlog|fmt|nlohmann", headers)


def test_a_consumer_builds_from_the_archive(build, tmp_path):
    run("cpack", "--config", build / "CPackConfig.cmake", "-B", tmp_path / "packed")
    (archive,) = (tmp_path / "packed").glob("opsrunner-*.tar.gz")
    run("tar", "-xf", archive, "-C", tmp_path)
    prefix = tmp_path / archive.name.removesuffix(".tar.gz")
    assert {path.name for path in (prefix / "bin").iterdir()} == {"opsrunner"}
    assert not list(prefix.rglob("*.py"))
    flag = f"-DCMAKE_PREFIX_PATH={prefix}"
    consumer = configure(tmp_path / "consumer", recipe("find_package"), SMALLEST, flag)
    assert "bf16[7, 1024]" in build_and_run(consumer)


def test_a_host_keeps_its_own_spdlog(prefix, tmp_path):
    lists = recipe("find_package")
    lists += (
        "find_package(spdlog REQUIRED)\ntarget_link_libraries(service PRIVATE spdlog::spdlog)\n"
    )
    lists += "set_target_properties(service PROPERTIES ENABLE_EXPORTS ON)\n"
    main = Path(__file__).with_name("logging_host.cpp")
    printed = build_and_run(configure(tmp_path, lists, main, f"-DCMAKE_PREFIX_PATH={prefix}"))
    before, warning, after = printed.splitlines()
    assert (before, after) == ("host: before", "host: after")
    assert "nowhere" in warning
    assert not warning.startswith("host:")


def test_the_installed_command_uses_the_installed_libraries(prefix, tmp_path):
    command = prefix / "bin/opsrunner"
    assert run("ldd", command).count(str(prefix)) == len(LIBRARIES)
    graph = ROOT / "configs/mlp.json"
    run(command, "run", graph, "--dim", "tokens=2", "--random", "1", "--check", cwd=tmp_path)


def test_the_package_names_no_folder_of_the_build(prefix):
    files = list(prefix.rglob("*.cmake"))
    assert files
    assert not [file for file in files if str(ROOT) in file.read_text()]


@pytest.mark.parametrize("name", LIBRARIES)
def test_a_library_is_versioned_small_and_links_only_the_system(prefix, name):
    path = library(prefix, name)
    assert path.stat().st_size < 25e6
    section = run("readelf", "--dynamic", path)
    assert re.search(rf"soname: \[{name}\.\d+\.\d+\]", section)
    needed = set(re.findall(r"Shared library: \[(.*?)\.so", section))
    system = {"libc", "libm", "libdl", "librt", "libpthread", "libgcc_s", "libstdc++"}
    assert needed <= system | {"ld-linux-x86-64", "libopsrunner"}


@pytest.mark.parametrize("name", LIBRARIES)
def test_a_library_exports_only_what_the_headers_declare(prefix, name):
    words = {word for h in prefix.rglob("*.h") for word in re.findall(r"\w+", h.read_text())}
    lines = run("nm", "--dynamic", "--defined-only", "--demangle", library(prefix, name))
    symbols = [line.split(maxsplit=2)[2] for line in lines.splitlines()]
    assert len(symbols) > 10
    for symbol in symbols:
        path = re.sub(r"^.* for |\[abi:\w+\]|\(.*", "", symbol)
        assert path.startswith("runner::"), symbol
        assert set(re.findall(r"\w+", path)) <= words, symbol
