"""A column's allowed values, and the spellings that mean them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from dq_pipeline.clean.iso_lists import Iso, iso_list
from dq_pipeline.clean.settings import Cleaning, ValueList
from dq_pipeline.config.errors import DqError, nearest
from dq_pipeline.config.fingerprint import fingerprint
from dq_pipeline.config.names import find_name, fold
from dq_pipeline.sources.formats.reading import read_records
from dq_pipeline.state.store import Store
from dq_pipeline.warehouse.sql import select

MAX_VALUES = 20_000
Entry = tuple[str | None, str | None]


class Reference:
    def __init__(
        self,
        entries: Iterable[Entry],
        aliases: Mapping[str, str],
        within: str | None = None,
        iso: Iso | None = None,
    ) -> None:
        """Each entry is a value and the group that it is listed in, if `within` names a column."""
        listed = [(value.strip(), fold(group or "")) for value, group in entries if value]
        self.within, self.iso = within, iso
        self.values = tuple(dict.fromkeys(value for value, _ in listed if value))
        groups: dict[str, dict[str, None]] = defaultdict(dict)
        for value, group in listed:
            groups[group][value] = None
        self.groups = {group: tuple(values) for group, values in groups.items() if group}
        self._members = groups
        self._folded: dict[str, list[str]] = defaultdict(list)
        for value in self.values:
            self._folded[fold(value)].append(value)
        self.aliases = dict(iso.english_names) if iso else {}
        for alias, value in aliases.items():
            self.aliases[alias] = self._listed(value, "") or (iso and iso.match(value)) or value
        self._aliases = {fold(alias): value for alias, value in self.aliases.items()}
        self.fingerprint = fingerprint(listed, self.aliases, within)

    def allowed(self, group: str | None) -> tuple[str, ...]:
        folded = fold(group or "")
        return self.groups.get(folded, ()) if self.within and folded else self.values

    def match(self, text: str, group: str | None = None) -> str | None:
        """The value that a text means, whatever its case, accents and spacing."""
        value = self._listed(text, fold(group or "")) or self._aliases.get(fold(text))
        return value or (self.iso.match(text) if self.iso else None)

    def _listed(self, text: str, group: str) -> str | None:
        alike = self._folded.get(fold(text), [])
        alike = [value for value in alike if value in self._members.get(group, ())] or alike
        if text.strip() in alike:
            return text.strip()
        return alike[0] if len(alike) == 1 else None


def read_references(store: Store, cleaning: Cleaning) -> dict[str, Reference]:
    """The reference of each column that has `values` or `aliases`."""
    references = {}
    for name, rules in cleaning.columns.items():
        if isinstance(rules.values, ValueList):
            within = next(iter(rules.values.within), None)
            listed = rules.values
            iso = iso_list(listed.iso_list, listed.iso_form) if listed.iso_list else None
            entries = [(value, None) for value in iso.values] if iso else _entries(store, listed)
            reference = Reference(entries, rules.aliases, within, iso)
            origin = listed.file or listed.table or f"the list of {listed.iso_list}"
            if not 0 < len(reference.values) <= MAX_VALUES:
                raise DqError(f"{origin} must list from 1 to {MAX_VALUES:,} values for '{name}'.")
            for alias, value in reference.aliases.items():
                if value not in reference.values:
                    raise DqError(f"Alias '{alias}' of '{name}': '{value}' is not in {origin}.")
            references[name] = reference
        elif rules.values or rules.aliases:
            references[name] = Reference(((v, None) for v in rules.values or ()), rules.aliases)
    return references


def _entries(store: Store, origin: ValueList) -> list[Entry]:
    if origin.file:
        header, records = read_records(origin.file, origin)
        value, group = _columns(origin, header)
        at, group_at = header.index(value), header.index(group or value)
        return [(cells[at], cells[group_at] if group else None) for cells in records.values()]
    warehouse = store.warehouse
    table = store.read_table(origin.table or "")
    value, group = _columns(origin, list(table.columns))
    listing = select({"v": table.text(value), "g": group and table.text(group)}, table.source)
    rows = warehouse.rows(listing.distinct().limit(10 * MAX_VALUES + 1))
    if len(rows) > 10 * MAX_VALUES:
        raise DqError(f"{origin.table} lists more than {MAX_VALUES:,} values.")
    return sorted(((value, group) for value, group in rows), key=repr)


def _columns(origin: ValueList, header: list[str]) -> tuple[str, str | None]:
    where = origin.file or origin.table

    def find(wanted: str) -> str:
        if found := find_name(wanted, header):
            return found
        raise DqError(f"{where} has no column '{wanted}'. {nearest(wanted, header)}")

    if origin.column is None and len(header) > 1:
        raise DqError(f"{where} has several columns. Name one in `column`: {', '.join(header)}.")
    group = next(iter(origin.within.values()), None)
    return find(origin.column or header[0]), group and find(group)
