"""Draw docs/speed.png from the results of models.py."""

import pandas as pd
from matplotlib.figure import Figure
from measurement import RESULTS_DIRECTORY

rows = pd.read_json(RESULTS_DIRECTORY / "models-cpu.jsonl", lines=True).query("mode == 'inference' and documents == 1")
figure = Figure(figsize=(6.5, 3.4), layout="constrained")
axes = figure.subplots()
for system, line in rows[~rows["system"].str.contains("no parsers")].groupby("system", sort=False):
    axes.plot(line["tokens"], line["seconds"], marker="o", label=system)
axes.set(xlabel="Tokens in the document", ylabel="Seconds from raw text", ylim=0, xticks=range(0, 8193, 2048))
axes.spines[["top", "right"]].set_visible(False)
axes.legend(frameon=False)
figure.savefig(RESULTS_DIRECTORY.parents[1] / "docs" / "speed.png", dpi=110)
