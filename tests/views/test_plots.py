"""The helpers that all plots share."""

from onnxscope.views.widgets.plots import label_plot, new_plot, set_plot_range


def test_small_values_keep_their_ticks_when_a_plot_is_drawn_again(qtbot):
    plot = new_plot("Latency")
    qtbot.addWidget(plot)
    for _ in range(2):
        label_plot(plot, "Latency (ms)", "Time (ms)")
        set_plot_range(plot, x=(0, 0.02), y=(0, 0.5))
    assert [plot.getAxis(side).autoSIPrefixScale for side in ("bottom", "left")] == [1, 1]
