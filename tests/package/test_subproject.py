import re
import shutil

import pytest
from consumers import ROOT, SMALLEST, build_and_run, configure, recipe, run
from working_tree import commit_copy

# Names that a host may well use itself.
HOSTS_TARGETS = "".join(f"add_custom_target({name})\n" for name in ("runner", "models", "tests"))


def test_a_consumer_fetches_a_git_url_and_builds_only_the_libraries(build, tmp_path):
    same = r"(?m)^(?:OPSRUNNER_DLPACK\w+|OPSRUNNER_WERROR|CMAKE_BUILD_TYPE|CMAKE_CXX_COMPILER):.*"
    flags = [f"-D{line}" for line in re.findall(same, (build / "CMakeCache.txt").read_text())]
    flags += ["-DOPSRUNNER_CUDA=OFF"]
    url = commit_copy(tmp_path / "origin").as_uri()
    lists = recipe("FetchContent") + HOSTS_TARGETS
    fetching = configure(tmp_path / "consumer", lists, SMALLEST, f"-DOPSRUNNER_URL={url}", *flags)

    # The compiler cache has seen it all, given the same flags and a build folder in the sources.
    fetched = fetching / "_deps/opsrunner-src"
    consumer = fetched / "build"
    flags += [f"-DFETCHCONTENT_SOURCE_DIR_OPSRUNNER={fetched}", f"-DOPSRUNNER_URL={url}"]
    run("cmake", "-GNinja", "-S", fetching.parent, "-B", consumer, *flags)
    assert "bf16[7, 1024]" in build_and_run(consumer)
    assert not (consumer / "_deps/opsrunner-build/bin").exists()
    run("cmake", "--install", consumer, "--prefix", tmp_path / "prefix")
    assert not (tmp_path / "prefix").exists()


def subdirectory_recipe():
    return recipe("find_package").replace(
        "find_package(opsrunner 0.1 REQUIRED)", f'add_subdirectory("{ROOT}" opsrunner)'
    )


def test_as_a_subdirectory_it_leaves_the_hosts_flags_alone(tmp_path):
    build = configure(tmp_path, subdirectory_recipe() + HOSTS_TARGETS, SMALLEST)
    commands = run("ninja", "-C", build, "-t", "commands").splitlines()
    assert not [command for command in commands if f"{ROOT}/tests/" in command]
    (own,) = [command for command in commands if command.endswith(f"-c {tmp_path}/main.cpp")]
    flags = {word for word in own.split() if word.startswith(("-I", "-i", "-W", "-f", "-D", "-O"))}
    assert flags == {f"-I{ROOT}/include"}
    run("ninja", "-C", build, "CMakeFiles/service.dir/main.cpp.o")


def test_an_old_toolkit_stops_the_configuration(tmp_path):
    nvcc = shutil.which("nvcc")
    if not nvcc:
        pytest.skip("needs the CUDA Toolkit")
    # CMake takes the version from what it has found out before.
    old = "enable_language(CUDA)\nset(CMAKE_CUDA_COMPILER_VERSION 12.6.85)\n"
    lists = subdirectory_recipe().replace("add_subdirectory", old + "add_subdirectory")
    with pytest.raises(AssertionError, match=r"(?s)12\.6\.85.*12\.9\s+or\s+later"):
        configure(tmp_path, lists, SMALLEST)


def test_no_ptx_from_before_sm_90_is_built(tmp_path):
    build = configure(tmp_path, subdirectory_recipe(), SMALLEST, "-DCMAKE_CUDA_ARCHITECTURES=80")
    codes = set(re.findall(r"code=\[(.*?)\]", (build / "build.ninja").read_text()))
    if not codes:
        pytest.skip("needs the CUDA Toolkit")
    assert codes == {"sm_80"}
