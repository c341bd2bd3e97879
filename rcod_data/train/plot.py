"""The plot of a run's per-epoch metrics."""

import io
from collections.abc import Mapping, Sequence

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from rcod_data.train.loss import LOSS_NAMES

_PANELS = {
    "Training loss": ("loss", *LOSS_NAMES),
    "Validation": ("val_mAP", "val_AP50", "val_AP75"),
}


def draw_curves(epochs: Sequence[Mapping[str, float]]) -> bytes:
    """Return a PNG of the losses in `epochs`, and of their val metrics if there are any."""
    panels = {title: keys for title, keys in _PANELS.items() if keys[0] in epochs[0]}
    figure = Figure((5.5 * len(panels), 3.8), layout="constrained")
    epoch_numbers = [metrics["epoch"] for metrics in epochs]
    for index, (title, keys) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(1, len(panels), index, title=title, xlabel="epoch")
        for key in keys:
            axes.plot(epoch_numbers, [metrics[key] for metrics in epochs], ".-", label=key)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.set_ylim(bottom=0)
        axes.grid(alpha=0.3)
        axes.legend()
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=110)
    return buffer.getvalue()
