"""`--drop` and `--rename`: what becomes of each class's name."""

from collections.abc import Mapping, Sequence

from gil.cache_format.errors import InputError
from gil.cache_format.names import class_key, some_of, unify_spellings


class Edits:
    """They hold for the new clips too, so a store that still has the old names can be taught."""

    def __init__(self, classes: Sequence[str], drop: Sequence[str], rename: Mapping[str, str]) -> None:
        known = set(map(class_key, classes))
        if unknown := [name for name in (*drop, *rename) if class_key(name) not in known]:
            raise InputError(f"The model has no class {unknown[0]!r}. Choose from: {some_of(classes, 30)}.")
        self._changes: dict[str, str | None] = dict.fromkeys(map(class_key, drop))
        for old, new in rename.items():
            if not class_key(new):
                raise InputError(f"--rename gives {old} no new name. Write --rename OLD=NEW.")
            if self._changes.setdefault(class_key(old), new.strip()) != new.strip():
                raise InputError(f"--drop and --rename ask two things of {old}. Keep one.")
        untouched = [name for name in classes if class_key(name) not in self._changes]
        renamed = [name for name in self._changes.values() if name]
        self._spellings = unify_spellings([*untouched, *renamed], untouched)

    def __bool__(self) -> bool:
        return bool(self._changes)

    def apply(self, names: Sequence[str], known: Sequence[str] = ()) -> list[str | None]:
        """None for a class that is dropped. Those that are `known` take that spelling."""
        spellings = {class_key(name): name for name in (*self._spellings, *known)}
        changed = (self._changes.get(class_key(name), name) for name in names)
        return [name and spellings.get(class_key(name), name) for name in changed]


def list_classes(known: Sequence[str], names: Sequence[str | None]) -> list[str]:
    """The `known` ones, then those that are new."""
    return list(dict.fromkeys([*known, *filter(None, names)]))
