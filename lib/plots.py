"""One style for every figure, and the kinds of plot that several share."""

from collections.abc import Mapping, Sequence
from typing import Any, cast

import librosa
import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh
from matplotlib.colors import Normalize, PowerNorm
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from numpy.typing import ArrayLike

from lib.audio import FULL_SCALE, SAMPLE_RATE, Audio
from lib.statistics import Estimate
from lib.targets import SETS

COLOURS = dict(zip(SETS, ("#666666", "#0072B2", "#E69F00", "#009E73"), strict=True))  # Okabe and Ito's
COLOURS |= {"ga256": "#56B4E9", "ga4096": "#882255", "ssl": "#332288", "stft": "#999933"}
FAMILY_COLOURS = ("#0072B2", "#E69F00", "#009E73", "#332288", "#882255", "#56B4E9", "#999933", "#CC79A7")
MARKERS = dict(zip(SETS, "Dos^", strict=True))
LABELS = dict(zip(SETS, ("set0\nclean", 'set1\n"not"', "set2\nhalf", "set3\nall"), strict=True))
ACCENT = "#D55E00"  # marks the best of a column, and the paper's values
KIND_STYLES = {"uniform": ("#56B4E9", "o"), "Gaussian": ("#CC79A7", "s")}
DEFENSE_STYLES: dict[str, dict[str, str]] = {
    "none": {"color": "#666666", "marker": "D", "linestyle": ":"},
    "inor": {"color": "#332288", "marker": "s", "linestyle": "--"},
    "noise": {"color": "#56B4E9", "marker": "^", "linestyle": "-."},
    "consensus": {"color": ACCENT, "marker": "o"},
}
FRAME_SAMPLES = 400  # of a spectrogram
LEVEL_RANGE_DB = (-110, -20)  # re full scale; the same in every spectrogram, so that any two compare
LEVEL_LABEL = "level (dB re full scale)"


def set_style() -> None:
    """Give this process's figures and tables the notebooks' style."""
    sns.set_theme(context="paper", style="whitegrid", font_scale=1.1)
    pd.options.display.html.use_mathjax = False  # a $ in a table is no formula
    pd.options.display.max_colwidth = 120


def create_panels(
    rows: int = 1, columns: int = 1, height: float = 4, **options: Any
) -> tuple[Figure, np.ndarray]:
    """Return a figure of the common width and a flat array of its axes. `Run.save_figure` shows it."""
    figure = Figure(figsize=(9, height), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **options).ravel()


def plot_waveform(ax: Axes, audio: Audio, colour: str) -> None:
    librosa.display.waveshow(audio * FULL_SCALE, sr=SAMPLE_RATE, ax=ax, axis="s", color=colour, linewidth=0.4)
    ax.set(xlim=(0, len(audio) / SAMPLE_RATE), xlabel="", ylabel="sample (16-bit units)")


def plot_spectrogram(ax: Axes, audio: Audio) -> QuadMesh:
    padded = librosa.util.fix_length(audio, size=max(len(audio), FRAME_SAMPLES))
    magnitudes = np.abs(librosa.stft(padded, n_fft=FRAME_SAMPLES))
    levels = librosa.amplitude_to_db(magnitudes, ref=FRAME_SAMPLES / 2, amin=1e-7, top_db=None)
    options: dict[str, Any] = {
        "sr": SAMPLE_RATE,
        "hop_length": FRAME_SAMPLES // 4,
        "x_axis": "s",
        "y_axis": "hz",
    }
    mesh = librosa.display.specshow(levels, ax=ax, cmap="magma", norm=Normalize(*LEVEL_RANGE_DB), **options)
    ax.set(xlabel="time (s)", ylabel="frequency (Hz)")
    ax.grid(False)
    return mesh


def draw_spectrograms(audios: Mapping[str, Audio], columns: int = 1) -> Figure:
    """Return a grid of spectrograms, each under its key as the title."""
    rows = len(audios) // columns
    figure, axes = create_panels(rows, columns, height=1.2 + 1.7 * rows, sharex=True, sharey=True)
    for ax, (title, audio) in zip(axes, audios.items(), strict=True):
        mesh = plot_spectrogram(ax, audio)
        ax.set_title(title, parse_math=False)
        ax.label_outer()
    axes[0].set_xlim(0, max(map(len, audios.values())) / SAMPLE_RATE)
    figure.colorbar(mesh, ax=axes, label=LEVEL_LABEL, aspect=40)
    return figure


def format_amplitude_axis(ax: Axes, largest: float) -> None:
    """A y axis in 16-bit units that is logarithmic above 1 and still shows 0."""
    ax.set_yscale("symlog", linthresh=1, linscale=0.4)
    ticks = [0, *(digit * 10**power for power in range(5) for digit in (1, 3))]
    ax.set_yticks(ticks, map(str, ticks))
    ax.set(ylim=(-0.2, 1.5 * max(largest, 1)), ylabel="16-bit units (logarithmic above 1)")


def plot_strips(
    ax: Axes, groups: Mapping[str, pd.Series], labels: Mapping[str, str], size: float = 3
) -> None:
    """Draw a column of dots for each group, in its set's colour."""
    values = pd.DataFrame({name: each.reset_index(drop=True) for name, each in groups.items()}, dtype=float)
    palette = {name: COLOURS.get(name, COLOURS["set0"]) for name in groups}
    state = np.random.get_state()
    np.random.seed(0)  # seaborn draws its jitter from the global generator
    try:
        sns.stripplot(values, palette=palette, jitter=0.28, size=size, alpha=0.6, ax=ax)
    finally:
        np.random.set_state(state)
    ax.set_xticks(range(len(groups)), [labels.get(name, name) for name in groups])


def plot_by_set(ax: Axes, estimates: dict[str, Estimate], points: pd.DataFrame | None = None) -> None:
    """Draw each set's estimate and interval, over a dot for each value in that set's column of `points`."""
    if points is not None:
        plot_strips(ax, {name: points[name] for name in estimates}, LABELS, size=3.5)
    for index, (name, estimate) in enumerate(estimates.items()):
        style: dict[str, Any] = {"color": COLOURS[name] if points is None else "black", "zorder": 4}
        ax.plot([index, index], [estimate.low, estimate.high], linewidth=1.8, **style)
        ax.plot(index, estimate.value, MARKERS[name], markersize=6, **style)
    ax.set_xticks(range(len(estimates)), [LABELS[name] for name in estimates])
    ax.set_xlim(-0.5, len(estimates) - 0.5)
    ax.grid(False, axis="x")


def plot_set_points(ax: Axes, x: ArrayLike, y: ArrayLike, name: str, label: str = "") -> None:
    """Scatter one set's points in its colour and marker."""
    ax.scatter(x, y, 18, COLOURS[name], marker=MARKERS[name], alpha=0.75, linewidths=0, label=label or name)


def plot_text_table(ax: Axes, rows: list[tuple[str, str, str]]) -> None:
    """Lines of (set, text, note), each in its set's colour, with a gap before every clean one."""
    ax.set_axis_off()
    y = 0.0
    for name, text, note in rows:
        y += 1.6 if name == "set0" else 1
        ax.text(0.01, y, name, color=COLOURS[name], fontweight="bold")
        ax.text(0.08, y, text, parse_math=False)
        ax.text(0.99, y, note, ha="right", color=COLOURS["set0"])
    ax.set_ylim(y + 0.8, 0.4)


def plot_heat_map(
    ax: Axes,
    values: pd.DataFrame,
    title: str = "",
    *,
    top: float = 1,
    text: pd.DataFrame | None = None,
    marked: pd.DataFrame | None = None,
    size: float = 7.5,
) -> QuadMesh:
    """Draw a table shaded from 0 to `top`, whose cells show `text` or else their value as a percentage.

    Cells that are true in `marked` get a frame. NaN is left blank.
    """
    text = values.map(lambda value: f"{100 * value:.1f}".replace("100.0", "100")) if text is None else text
    cells = {"annot": text.to_numpy(), "fmt": "", "annot_kws": {"fontsize": size, "in_layout": False}}
    shading = {
        "cmap": "Blues",
        "norm": PowerNorm(0.5, 0, top, clip=True),
        "vmin": 0,
        "vmax": top,
        "cbar": False,
    }
    sns.heatmap(values.to_numpy(float), ax=ax, xticklabels=False, yticklabels=False, **cells, **shading)
    for y, x in np.argwhere(values.notna() & (False if marked is None else marked.to_numpy(bool))):
        ax.add_patch(Rectangle((x + 0.03, y + 0.05), 0.94, 0.9, fill=False, color=ACCENT, linewidth=1.4))
    labels: dict[str, Any] = {"fontsize": size + 0.5, "parse_math": False}
    ax.set_xticks(np.arange(values.shape[1]) + 0.5, map(str, values.columns), **labels)
    ax.set_yticks(np.arange(len(values)) + 0.5, map(str, values.index), **labels)
    ax.set_title(title, fontsize=min(size + 2.5, 10))
    ax.tick_params(pad=0)
    ax.grid(False)
    return cast(QuadMesh, ax.collections[0])


def draw_heat_maps(
    tables: Mapping[str, pd.DataFrame], height: float, **options: Any
) -> tuple[Figure, np.ndarray]:
    """Return heat maps of tables that share their rows, each under its key as the title.

    `options` are those of `plot_heat_map`. One that is a function is called with each table.
    """
    widths = [table.shape[1] + 0.2 for table in tables.values()]
    figure, axes = create_panels(1, len(tables), height, sharey=True, width_ratios=widths)
    for ax, (title, table) in zip(axes, tables.items(), strict=True):
        resolved: dict[str, Any] = {
            name: each(table) if callable(each) else each for name, each in options.items()
        }
        plot_heat_map(ax, table, title, **resolved)
    return figure, axes


def format_counts(table: pd.DataFrame) -> pd.DataFrame:
    return table.map("{:.0f}".format)


def draw_error_tables(tables: Mapping[str, pd.DataFrame], height: float, size: float = 7.5) -> Figure:
    """Return tables of WER and CER in INOR's layout, with each column's lowest framed."""

    def format_column(name: str) -> str:
        return f"{name[:-4].replace('average', 'avg.')}\n{name[-3:].upper()}"

    tables = {title: table.rename(columns=format_column).round(9) for title, table in tables.items()}
    figure, axes = draw_heat_maps(tables, height, marked=lambda table: table == table.min(), size=size)
    for ax, table in zip(axes, tables.values(), strict=True):
        ax.vlines(range(2, table.shape[1], 2), 0, len(table), "white", linewidth=2, zorder=1)
    return figure


def plot_intervals(ax: Axes, estimates: Mapping[str, Estimate], colour: str = "black") -> None:
    """Draw a labelled line for each estimate and its interval, from the top down."""
    values, lows, highs = np.array(list(estimates.values())).reshape(-1, 3).T
    ax.hlines(range(len(values)), lows, highs, colour, linewidth=1.8)
    ax.plot(values, range(len(values)), "o", color=colour, markersize=5)
    ax.set_yticks(range(len(values)), list(estimates), parse_math=False)
    ax.set_ylim(max(len(values), 1) - 0.5, -0.5)


def draw_rate_intervals(
    panels: Mapping[str, Mapping[str, Estimate]], height: float, colour: str = "black", **limits: Any
) -> tuple[Figure, np.ndarray]:
    """Return `plot_intervals` in percent for each panel, whose key labels its x axis."""
    has_same_rows = len({tuple(estimates) for estimates in panels.values()}) == 1
    figure, axes = create_panels(1, len(panels), height, sharey=has_same_rows)
    for ax, (label, estimates) in zip(axes, panels.items(), strict=True):
        plot_intervals(ax, estimates, colour)
        ax.set(xlabel=label, **limits)
        ax.xaxis.set_major_formatter("{x:.0%}")
        ax.locator_params(axis="x", nbins=5, steps=[1, 2, 5, 10])
    return figure, axes


def plot_against_snr(ax: Axes, table: pd.DataFrame, label: str) -> None:
    """Draw a line with intervals for each `family`, from columns of `snr_db`, `value`, `low` and `high`."""
    for family, rows in table.sort_values("snr_db").groupby("family", observed=True):
        index = list(table["family"].cat.categories).index(family)
        style: dict[str, Any] = {
            "color": FAMILY_COLOURS[index % len(FAMILY_COLOURS)],
            "marker": "os^Dv"[index % 5],
        }
        errors = (rows[["low", "high"]].T - rows["value"]).abs()
        ax.errorbar(rows["snr_db"], rows["value"], errors, capsize=2, label=family, **style)
    ax.set(xlabel="median SNR (dB)", ylabel=label, ylim=(-0.03, None))
    ax.yaxis.set_major_formatter("{x:.0%}")


def plot_paper_value(ax: Axes, value: float, label: str = "the paper") -> None:
    ax.axhline(value, color=ACCENT, linestyle="--", label=label)


def plot_by_level(ax: Axes, levels: Sequence[int], estimates: pd.DataFrame, kind: str) -> None:
    """One kind of noise's line and band, from columns of value, low and high."""
    (values, lows, highs), (colour, marker) = estimates.to_numpy(float).T, KIND_STYLES[kind]
    ax.plot(levels, values, color=colour, marker=marker, markersize=4, label=kind)
    ax.fill_between(levels, lows, highs, color=colour, alpha=0.2, linewidth=0)
    ax.set(xscale="log", xlabel="noise level (16-bit units)")
    ax.set_xticks([10, 50, 200, 500], ["10", "50", "200", "500"])


def plot_labelled_points(
    ax: Axes, x: pd.Series, y: pd.Series, accented: str, logarithmic: bool = False
) -> None:
    """Points with their names in a column on the right, in the order of their heights."""
    y = y.dropna().sort_values(kind="stable")
    ax.set(xlim=(0, 2 * x.max()), xticks=range(int(x.max()) + 2))
    if logarithmic:
        ax.set_yscale("symlog", linthresh=0.1)
        ax.set_yticks([1, 2, 5, 10, 20, 50], ["1", "2", "5", "10", "20", "50"])
    for name, height in zip(y.index, np.linspace(0.04, 0.96, len(y)), strict=True):
        colour = ACCENT if name == accented else "black"
        line = {"arrowstyle": "-", "color": "0.75", "linewidth": 0.6, "relpos": (0, 0.5)}
        style: dict[str, Any] = {"color": colour, "fontsize": 7.5, "va": "center", "parse_math": False}
        ax.annotate(
            name, (x[name], y[name]), (0.6, height), textcoords="axes fraction", arrowprops=line, **style
        )
        ax.plot(x[name], y[name], "o", color=colour, markersize=5, zorder=4)
