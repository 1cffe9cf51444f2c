"""Pictures of the stored runs."""

from statistics import median

from matplotlib.figure import Figure

OURS, FLOWER = "#1f6feb", "#9a9a9a"
CURVES = ("equal-auto", "equal", "unequal")


def draw(figures, folder):
    """Each picture whose scenarios have been run beside Flower."""
    ready = {name: own for name, own in figures.items() if own.flower}
    if curves := [ready[name] for name in CURVES if name in ready]:
        _curves(curves).savefig(folder / "networks-links.png", dpi=110)
    if "sites" in ready:
        _sites(ready["sites"]).savefig(folder / "networks-sites.png", dpi=110)


def _curves(scenarios):
    picture = Figure(figsize=(3.8 * len(scenarios), 3.2), layout="constrained")
    for axes, own in zip(picture.subplots(ncols=len(scenarios), squeeze=False)[0], scenarios, strict=True):
        for number, run in enumerate(own.runs):
            seconds = [cost["seconds"] for cost in run["rounds"]]
            label = None if number else "sdflmq-pso, each seed"
            axes.plot(range(2, len(seconds) + 2), seconds, color=OURS, alpha=0.7, label=label)
        axes.axhline(own.yardstick, color=FLOWER, linestyle="--", label="Flower")
        axes.set_title(own.scenario.title.replace("`", ""), fontsize=10)
        axes.set(xlabel="round", ylabel="seconds", ylim=(0, 1.05 * axes.get_ylim()[1]))
        axes.locator_params("x", integer=True)
        axes.spines[["top", "right"]].set_visible(False)
    picture.axes[0].legend(frameon=False)
    return picture


def _sites(own):
    picture = Figure(figsize=(9, 1.9), layout="constrained")
    panels = {
        "a round, s": (own.yardstick, median(own.seconds)),
        "models up a site's link": (own.models("up", flower=True), own.models("up")),
        "models down it": (own.models("down", flower=True), own.models("down")),
    }
    for axes, (title, values) in zip(picture.subplots(ncols=3, sharey=True), panels.items(), strict=True):
        axes.bar_label(
            axes.barh(["Flower", "sdflmq-pso"], values, color=[FLOWER, OURS]), fmt="%.2f", padding=3
        )
        axes.set_title(title, fontsize=10, loc="left")
        axes.set(xticks=[], xlim=(0, 1.2 * max(values)))
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    picture.suptitle(f"{own.scenario.title.capitalize().replace('mbit', 'Mbit')}, with a 1 MB model")
    return picture
