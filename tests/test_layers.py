"""Each part of the package imports only from the parts above it, and at the top of the file."""

import ast
import graphlib
from pathlib import Path

import pytest

import safe_exc

PACKAGE = Path(safe_exc.__file__).parent
LAYERS = [
    {"_util", "_installed"},
    {"_traceback"},
    {"_model"},
    {"_policy"},
    {"_pickle", "_json"},
    {"_log"},
    {"_text", "_crashes"},
    {"_hooks"},
    {"_switch"},
    {"_decorator"},
    {"_diagnose"},
    {"_wire", "_entrypoint", "integrations", "testing"},
    {"__init__"},
    {"_integrations"},
    {"_cli"},
    {"__main__"},
]
RANK = {name: rank for rank, layer in enumerate(LAYERS) for name in layer}
FILES = {path.relative_to(PACKAGE).with_suffix("").parts: path for path in PACKAGE.rglob("*.py")}
TREES = {module: ast.parse(path.read_text("utf-8")) for module, path in FILES.items()}
LOADED_ON_FIRST_USE = {
    *("Culprit", "Diagnosis", "diagnose", "fingerprint", "from_text"),
    *("from_dict", "to_dict", "to_stored_dict", "pack_text", "unpack_text"),
    *("pack_stored", "add_cause", "Entry", "add_entry"),
}
EACH_MODULE = pytest.mark.parametrize("module", sorted(FILES), ids=".".join)


def imported_by(module):
    for node in ast.walk(TREES[module]):
        if isinstance(node, ast.ImportFrom) and node.level:
            base = (*module[: -node.level], *(node.module.split(".") if node.module else ()))
            for alias in node.names:
                candidates = (*base, alias.name), base, (*base, "__init__")
                yield next(each for each in candidates if each in FILES)


@EACH_MODULE
def test_imports_point_one_way(module):
    for other in imported_by(module):
        assert other[0] == module[0] or RANK[other[0]] < RANK[module[0]], other


def test_there_is_no_cycle():
    graph = {module: set(imported_by(module)) for module in FILES}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(FILES)


@EACH_MODULE
def test_no_import_is_hidden(module):
    tree = TREES[module]
    top = [*tree.body, *(each for n in tree.body if isinstance(n, ast.With) for each in n.body)]
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.level:
            is_lazy = {alias.name for alias in node.names} <= LOADED_ON_FIRST_USE
            assert node in top or is_lazy, f"line {node.lineno} is not at the top"
        elif isinstance(node, (ast.Import, ast.ImportFrom)):
            assert "safe_exc" not in ast.unparse(node), f"line {node.lineno} is not relative"
        elif isinstance(node, (ast.Subscript, ast.Call)):
            text = ast.unparse(node)
            assert not (text.startswith("sys.modules") and "safe_exc" in text), text


@EACH_MODULE
def test_private_parts_of_the_standard_library_are_used_in_one_file(module):
    nodes = list(ast.walk(TREES[module]))
    imported = {alias.name for n in nodes if isinstance(n, ast.Import) for alias in n.names}
    private = {name for name in imported if name.startswith("_")} | {
        ast.unparse(node)
        for node in nodes
        if isinstance(node, ast.Attribute)
        and getattr(node.value, "id", None) in imported
        and node.attr.startswith("_")
        and not node.attr.endswith("__")
        and node.attr != "_exit"  # That of `os` is public.
    }
    assert bool(private) == (module == ("_util", "cpython")), private
