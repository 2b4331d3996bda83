"""Shows the shipped dashboards as Grafana would: a real Prometheus answers, and grafana.cjs
turns the answers into text, colours and links."""

import json
import os
import re
import subprocess
import time
from collections import namedtuple

from harness import ROOT, require_program, skip_without
from monitoring import DASHBOARDS, interpolate

MODULES = ROOT / ".tools" / "npm" / "node_modules"

# Plain text has no colour.
Cell = namedtuple("Cell", "text colour link", defaults=("", ""))


def panels(name):
    return [panel for panel in DASHBOARDS[name]["panels"] if panel["type"] != "row"]


class Grafana:
    def __init__(self):
        if not (MODULES / "@grafana" / "data").is_dir():
            skip_without("@grafana/data")
        self._node = subprocess.Popen(
            [require_program("node"), ROOT / "tests" / "e2e" / "grafana.cjs"],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True,
            env=os.environ | {"NODE_PATH": str(MODULES), "LC_ALL": "en_US.UTF-8"})

    def rows(self, panel, results, variables):
        request = {"panel": panel, "results": results, "variables": variables}
        print(json.dumps(request), file=self._node.stdin, flush=True)
        reply = json.loads(self._node.stdout.readline())
        assert "error" not in reply, f"{panel['title']}: {reply['error']}"
        return [{name: Cell(**cell) for name, cell in row.items()} for row in reply]

    def close(self):
        self._node.communicate()


class View:
    """One dashboard, with the given values of its variables, and All for the others."""

    def __init__(self, grafana, prometheus, name, **chosen):
        self._grafana, self._prometheus = grafana, prometheus
        self._panels = {panel["title"]: panel for panel in panels(name)}
        self._listed = {each["name"]: each for each in DASHBOARDS[name]["templating"]["list"]}
        self._variables = {
            key: each["query"] if each["type"] == "textbox" else each.get("allValue")
            for key, each in self._listed.items()
        } | {"datasource": "any", "job": "bloomgauge", "__rate_interval": "5m",
             "__url_time_range": "from=now-1h&to=now"} | chosen

    def query(self, expression):
        return self._prometheus.query(interpolate(expression, **self._variables))

    def choices(self, variable):
        query = self._listed[variable]["query"]
        series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", query).groups()
        return {sample["metric"][label] for sample in self.query(series)}

    def _result(self, target, now):
        query = interpolate(target["expr"], **self._variables)
        if target.get("instant"):
            reply = self._prometheus.get("/api/v1/query", query=query, time=now)
        else:
            reply = self._prometheus.get("/api/v1/query_range", query=query, start=now - 2, end=now,
                                         step=1)
        return reply["data"]["result"]

    def rows(self, title):
        """Each is a Cell by column. A stat has one row, and so has a graph: its last values."""
        panel, now = self._panels[title], round(time.time(), 3)
        results = [self._result(target, now) for target in panel["targets"]]
        return self._grafana.rows(panel, results, self._variables)

    def columns(self, title, *names):
        """The text in those columns of each row."""
        return [tuple(row[name].text for name in names) for row in self.rows(title)]

    def values(self, title):
        """The text of each value of a stat, or of each line of a graph."""
        return {name: cell.text for row in self.rows(title) for name, cell in row.items()}

    def stat(self, title):
        [row] = self.rows(title)
        [cell] = row.values()
        return cell

    def colours(self):
        """Every colour of a cell, in any panel."""
        return {cell.colour for title in self._panels
                for row in self.rows(title) for cell in row.values()} - {""}
