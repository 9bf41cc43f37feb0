"""The manual's C++ compiles, its graphs load, and its links lead somewhere."""

import os
import re
import shlex
import sys

import pytest
from consumers import ROOT, code_blocks, run

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
HARNESS_PAGE = ROOT / "docs/internals/op-tests.md"

# What the blocks take as given.
GIVEN = """
#include <runner/models/llama.h>
#include <runner/runner.h>
using namespace runner;
extern Context context;
extern Graph graph;
extern OpsRunner model;
extern models::Llama llama;
extern Value x;
extern Tensor input, output, weight, workspace, pixel_values;
extern Stream stream;
"""
GIVEN_TO_THE_HARNESS = """
#include "ops/cases/tables.h"
using namespace runner;
using namespace runner::test;
extern Table table;
"""


def compile_blocks(pages, given, folder, *flags):
    includes, functions = [], []
    for page in pages:
        for line, code in code_blocks(page, "cpp"):
            includes += re.findall(r"^#include.*\n", code, re.MULTILINE)
            body = re.sub(r"^#include.*", "", code, flags=re.MULTILINE)
            functions.append(f'void block{len(functions)}() {{\n#line {line} "{page}"\n{body}}}\n')
    assert functions
    source = folder / "blocks.cpp"
    source.write_text("".join([*includes, given, *functions]))
    run(os.environ.get("CXX", "g++"), "-std=c++20", "-fsyntax-only", "-Werror", source, *flags)


def test_the_code_compiles_against_the_installed_headers(prefix, tmp_path):
    pages = [page for page in PAGES if page != HARNESS_PAGE]
    compile_blocks(pages, GIVEN, tmp_path, f"-I{prefix}/include")


def test_the_code_for_the_op_harness_compiles(tmp_path):
    flags = [f"-I{ROOT / folder}" for folder in ("include", "src", "tests")]
    compile_blocks([HARNESS_PAGE], GIVEN_TO_THE_HARNESS, tmp_path, *flags)


def test_the_graph_files_plan(prefix, tmp_path):
    graphs = [code for page in PAGES for _, code in code_blocks(page, "json") if '"nodes"' in code]
    assert graphs
    for graph in graphs:
        (tmp_path / "graph.json").write_text(graph)
        run(prefix / "bin/opsrunner", "plan", tmp_path / "graph.json", "--dim", "tokens=3")


def test_the_commands_for_tuning_run(prefix, tmp_path):
    (tmp_path / "configs").symlink_to(ROOT / "configs")
    blocks = code_blocks(ROOT / "docs/guides/tuning.md", "sh")
    for line in "".join(code for _, code in blocks).splitlines():
        program, *arguments = shlex.split(line)
        run(prefix / "bin" / program, *arguments, cwd=tmp_path)
    assert (tmp_path / "tuned").is_dir()


def test_the_guide_to_kernels_quotes_the_source():
    source = (ROOT / "src/kernels/cuda/attention/mask_lengths.cu").read_text()
    blocks = code_blocks(ROOT / "docs/internals/writing-a-kernel.md", "cuda")
    assert blocks
    for _, code in blocks:
        for piece in re.split(r" *// \.\.\.\n", code):
            assert piece in source


def test_the_reference_is_current():
    run(sys.executable, ROOT / "scripts/write_reference.py", "--check")


def test_the_reference_has_what_the_headers_export_and_nothing_private():
    page = (ROOT / "docs/reference/cpp-api.md").read_text()
    headers = "".join(path.read_text() for path in (ROOT / "include").rglob("*.h"))
    exported = re.findall(r"(?m)^(?:class|struct) RUNNER_API (\w+)|RUNNER_API \S+ (\w+)\(", headers)
    assert exported
    assert [name for name in map("".join, exported) if not re.search(rf" {name}\b", page)] == []
    assert not re.search(r"private:|\bstate_|visit_fields|(?m:^ *return )", page)


def test_the_index_lists_every_page():
    index = (ROOT / "docs/README.md").read_text()
    pages = {str(page.relative_to(ROOT / "docs")) for page in (ROOT / "docs").rglob("*.md")}
    assert pages - set(re.findall(r"\]\(([^)#]+)", index)) == {"README.md"}


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_the_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_tests_that_it_names_exist():
    named = re.findall(r"`([A-Z]\w+)\.([A-Z]\w+)`", (ROOT / "docs/reliability.md").read_text())
    sources = "".join(path.read_text() for path in (ROOT / "tests").glob("*/*_test.c*"))
    assert named
    assert set(named) <= set(re.findall(r"TEST\w*\((\w+),\s+(\w+)\)", sources))
