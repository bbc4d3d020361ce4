"""results.json as tables and remarks, for the terminal and the report alike."""

import statistics

from gil.trainer.data.backbone_training import describe_training
from gil.trainer.data.text_classes import TEXTS
from gil.trainer.methods.registry import DEFAULT_METHOD, METHODS, REFERENCES
from gil.trainer.output.difference import Difference
from gil.trainer.protocols.protocol import Json, TextTable
from gil.trainer.protocols.registry import PROTOCOLS
from gil.trainer.protocols.supervised import Supervised

_SWAPPED = "ViFi-CLIP's lists swap the names of kick and kick_ball, and of sword and sword_exercise; GIL does not."


def is_of(entry: Json, data: Json) -> bool:
    return (entry["dataset"], entry["backbone"]) == (data["dataset"], data["backbone"])


def describe_data(data: Json) -> str:
    if data["settings"] == [Supervised.name]:
        return f"{data['dataset']} on {data['backbone']}: {data['clips']} clips, {data['classes']} classes"
    splits = "1 split" if len(data["splits"]) == 1 else f"{len(data['splits'])} splits"
    sizes = f"{data['clips']} clips, {data['classes']} classes, {splits}"
    return f"{data['dataset']} on {data['backbone']}: {sizes} ({data['split_source']})"


def list_entries(entries: list[Json], data: Json) -> list[Json]:
    """Those of one store, in the order of the protocols, and of the shots."""
    of_store = [entry for entry in entries if is_of(entry, data)]
    return sorted(of_store, key=lambda entry: (list(PROTOCOLS).index(entry["setting"]), entry.get("shots", 0)))


def list_tables(results: Json, data: Json) -> list[TextTable]:
    """For one entry of `results["data"]`."""
    entries = list_entries(results["results"], data)
    cells: dict[str, dict[str, dict[str, str]]] = {}  # by title, method and heading
    for entry in entries:
        protocol = PROTOCOLS[entry["setting"]]
        lacking = [
            name for name in data["not_applicable"] if name not in METHODS or protocol.needs in METHODS[name].skills
        ]
        for title, metric, heading in protocol.list_columns(entry, data):
            shown = dict.fromkeys(lacking, "n/a") | {entry["method"]: format_metric(metric, entry["metrics"][metric])}
            for method, text in shown.items():
                cells.setdefault(title, {}).setdefault(method, {})[heading] = text
    for entry in list_entries(results["published"], data):
        for title, metric, heading in PROTOCOLS[entry["setting"]].list_columns(entry, data):
            if metric in entry["metrics"] and not entry["not_comparable"]:
                row = cells[title].setdefault(f"{entry['method']} (published)", {})
                row[heading] = format_metric(metric, entry["metrics"][metric])
    tables = [_fill_table(title, rows) for title, rows in cells.items()] + _list_leads(entries, data)
    trained = [entry for entry in entries if data["methods"][entry["method"]]["recipe"]]
    details = [table for entry in trained for table in PROTOCOLS[entry["setting"]].list_details(entry)]
    return tables + details + _list_terms(data)


def _fill_table(title: str, rows: dict[str, dict[str, str]]) -> TextTable:
    headings = list(dict.fromkeys(heading for row in rows.values() for heading in row))
    filled = [[name, *(row.get(heading, "") for heading in headings)] for name, row in rows.items()]
    return TextTable(title, ["method", *headings], filled)


def _list_leads(entries: list[Json], data: Json) -> list[TextTable]:
    """A row for each method and score, since a column for each score would not fit a terminal."""
    references = [method.name for method in REFERENCES]
    entries = [entry for entry in entries if entry["method"] not in references] or entries
    tables: dict[str, list[tuple[str, str, dict[str, str]]]] = {}
    for entry in (entry for entry in entries if entry["differences"]):
        protocol = PROTOCOLS[entry["setting"]]
        for _, metric, heading in protocol.list_columns(entry, data):
            found = {name: each[metric] for name, each in entry["differences"].items() if metric in each}
            if found and metric in (protocol.compared or [metric]):
                score = heading if heading.lower().startswith(protocol.name) else f"{protocol.name} {heading}"
                if metric == "forgetting":
                    score += " (lower is better)"
                leads = {f"over {name}": str(Difference(**each)) for name, each in found.items()}
                title = "Lead on the same splits, in points"
                if any(each["margin"] is not None for each in found.values()):
                    title += f", with its 95% interval over the {entry['interval_over']}"
                tables.setdefault(title, []).append((entry["method"], score, leads))
    filled = []
    for title, rows in tables.items():
        headings = list(dict.fromkeys(heading for _, _, leads in rows for heading in leads))
        rows.sort(key=lambda row: list(data["methods"]).index(row[0]))
        cells = [[method, score, *(leads.get(heading, "") for heading in headings)] for method, score, leads in rows]
        filled.append(TextTable(title, ["method", "score", *headings], cells))
    return filled


def list_published_remarks(results: Json, data: Json) -> list[str]:
    """For each setting that has published figures: what sets them apart, or why they are not shown."""
    remarks, entries = [], list_entries(results["published"], data)
    for setting, entry in {entry["setting"]: entry for entry in entries}.items():
        if reasons := entry["not_comparable"]:
            remarks.append(f"{setting} cannot be compared with the published figures: {'; '.join(reasons)}.")
            continue
        on = "Kinetics-400" if setting == "zsl" else "the shots"
        remarks.append(
            f"{setting}: the published rows are from their authors' repositories, for the same lists. They fine-tune"
            f" CLIP ViT-B/16 on {on}; ours leave {data['backbone']} as it is."
        )
    if data["dataset"] == "hmdb51" and any(not entry["not_comparable"] for entry in entries):
        remarks.append(_SWAPPED)
    return remarks


def format_metric(name: str, metric: Json) -> str:
    if name == "memory_bytes":
        return f"{metric['mean']:,.0f}"
    if "interval" in metric:
        return "{:.1f} [{:.1f}, {:.1f}]".format(metric["mean"], *metric["interval"])
    return f"{metric['mean']:.1f}" + ("" if metric["std"] is None else f" ± {metric['std']:.1f}")


def list_remarks(data: Json) -> list[str]:
    trained = {name: method for name, method in data["methods"].items() if method["recipe"]}
    if data["settings"] == [Supervised.name] and list(trained) == [DEFAULT_METHOD.name]:
        return data["notes"]
    lines = [
        f"{name}: {each['about']}; semantic source: {each['recipe']['semantics']}." for name, each in trained.items()
    ]
    lines += _describe_pretraining(data["pretraining"])
    lines += [departure for each in trained.values() for departure in each["departures"]]
    if not data["splits"][0]["unseen"]:
        return lines + data["notes"]
    share = None
    if data["splits"][0]["unseen_in_backbone_training"] is not None:
        shares = [len(split["unseen_in_backbone_training"]) / len(split["unseen"]) for split in data["splits"]]
        share = statistics.fmean(shares)
    return lines + describe_training(data["backbone"], share) + data["notes"]


def _describe_pretraining(used: Json | None) -> list[str]:
    lines = []
    if used and used["clips"]:
        size = f"{used['clips']} clips of {used['classes']} classes"
        dropped = len(used["dropped_classes"])
        lines.append(f"Pre-training set: {used['dataset']}, {size} ({dropped} overlapping classes dropped).")
    if used and (texts := used.get(TEXTS)):
        dropped = len(texts["dropped_classes"])
        lines.append(f"Pre-training classes made from texts: {texts['classes']} ({dropped} overlapping ones dropped).")
    why = f" (all of {used['dataset']} overlaps the target, or is marked test or unused)" if used else ""
    return lines or [f"No pre-training set{why}: methods were fitted on each split's seen classes."]


def _list_terms(data: Json) -> list[TextTable]:
    """What each trained method got, if there are several to compare."""
    terms = {name: method["terms"] for name, method in data["methods"].items() if method["recipe"]}
    if len(terms) < 2:
        return []
    methods: dict[tuple[str, str], list[str]] = {}
    for term in next(iter(terms.values())):
        for name, given in terms.items():
            methods.setdefault((term, given[term]), []).append(name)
    rows = [[term, "all" if names == [*terms] else ", ".join(names), got] for (term, got), names in methods.items()]
    return [TextTable("What each method got", ["of", "methods", "got"], rows)]
