"""Makes Python import the unit's snapshot wherever it would import the project from somewhere else.

An editable install leads to the folder from which the job was submitted, where the code may have changed
since. One that `setup` made leads to the copy in which `setup` ran, which now holds only what it built.
`sys.path` is left as it is, so that the metadata of an installed project is still found.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType

    from _typeshed.importlib import PathEntryFinderProtocol

WORKING_FOLDER = os.environ.get("MUSTER_WORK", "")
LIVE_FOLDER = os.environ.get("MUSTER_SUBMITTED_FROM", "")
SETUP_FOLDER = os.environ.get("MUSTER_SETUP_CODE", "")

# The folders of the snapshot into which a search path has been led.
search_folders: "list[str]" = []


def below(folder: str, path: str) -> "str | None":
    """The part of `path` below `folder`, or None if it lies elsewhere."""
    if folder and (path + os.sep).startswith(folder.rstrip(os.sep) + os.sep):
        return path[len(folder) :].lstrip(os.sep)
    return None


def source_of_link_tree(folder: str) -> str:
    """The strict editable mode of setuptools installs a tree of links. This gives the folder they lead to."""
    for parent, _, names in os.walk(folder):
        for link in (os.path.join(parent, name) for name in names):
            inner = link[len(folder) :]
            if os.path.islink(link) and os.readlink(link).endswith(inner):
                return os.readlink(link)[: -len(inner)]
    return folder


def in_snapshot(path: str) -> str:
    """The snapshot's version of a file or a folder of the project. Any other path is returned as it is."""
    if "site-packages" in path or not os.path.isabs(path):
        return path
    real = os.path.realpath(path)
    if os.path.basename(real).startswith("__editable__."):
        real = source_of_link_tree(real)
    if below(WORKING_FOLDER, real) is not None:
        return path
    for origin in (SETUP_FOLDER, LIVE_FOLDER):
        inner = below(origin, real)
        if inner is not None:
            copy = os.path.normpath(os.path.join(WORKING_FOLDER, inner))
            return copy if os.path.exists(copy) or os.path.exists(copy + ".py") else path
    return path


def ordinary_finder(folder: str) -> "PathEntryFinderProtocol":
    for hook in sys.path_hooks:
        if hook is not snapshot_finder:
            try:
                return hook(folder)
            except ImportError:
                continue
    raise ImportError(folder)


def snapshot_finder(folder: str) -> "PathEntryFinderProtocol":
    """A hook for `sys.path_hooks`. It declines, with an ImportError, a folder that is not the project's."""
    copy = in_snapshot(folder)
    if copy == folder:
        raise ImportError(folder)
    search_folders.append(copy)
    return ordinary_finder(copy)


def correct_editable_finders() -> None:
    """Some editable installs bring a finder of their own, with a dictionary from modules to their paths."""
    for finder in sys.meta_path:
        module = sys.modules.get(getattr(finder, "__module__", ""))
        if module is None or "editable" not in module.__name__:
            continue
        attributes = {**vars(module), **getattr(finder, "__dict__", {})}
        for name, table in attributes.items():
            if isinstance(table, dict) and not name.startswith("__"):
                table.update({key: corrected(paths) for key, paths in table.items()})


def corrected(paths: object) -> object:
    if isinstance(paths, (list, set)):
        return type(paths)(corrected(path) for path in paths)
    return in_snapshot(paths) if isinstance(paths, str) else paths


def find_in(origin: str, inner: str, name: str) -> "ModuleSpec | None":
    folder = os.path.join(origin, inner)
    spec = ordinary_finder(folder).find_spec(name) if origin and os.path.isdir(folder) else None
    return spec if spec is not None and spec.loader is not None else None


class MissingModuleFinder:
    """The last finder, for a module of the project that the snapshot lacks, such as a compiled extension."""

    @staticmethod
    def find_spec(
        name: str, path: "Sequence[str] | None", target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        for folder in [*search_folders, *sys.path] if path is None else path:
            inner = below(WORKING_FOLDER, folder)
            if inner is None:
                continue
            built = find_in(SETUP_FOLDER, inner, name)
            if built is not None:
                return built
            live = find_in(LIVE_FOLDER, inner, name)
            if live is not None:
                file = below(LIVE_FOLDER, live.origin or "")
                remedy = f"if git ignores it, add the line !{file} to .musterignore"
                print(
                    f"muster: {file} is not in the snapshot, so it is not imported; {remedy}", file=sys.stderr
                )
                break
        return None


def lead_imports_into_snapshot() -> None:
    if not WORKING_FOLDER or not (LIVE_FOLDER or SETUP_FOLDER):
        return
    if snapshot_finder not in sys.path_hooks:
        sys.path_hooks.insert(0, snapshot_finder)
        sys.meta_path.append(MissingModuleFinder)
    for folder in list(sys.path_importer_cache):
        if in_snapshot(folder) != folder:
            del sys.path_importer_cache[folder]
    correct_editable_finders()
