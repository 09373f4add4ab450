"""Each job on the welcome page opens a sample and begins."""

import pytest

from onnxscope.app.window.sample_jobs import SAMPLE_JOBS

OUTCOMES = {
    "Read a model": lambda user: user.graph.isVisible(),
    "Profile": lambda user: user.panes.summary.isVisible() and user.state.results.profile.kernels,
    "Optimize": lambda user: user.state.steps.number > 5,
    "Quantize": lambda user: user.panes.quantize.isVisible() and user.panes.quantize.table.records,
    "Check a runtime": lambda user: user.panes.wrong_node.isVisible(),
    "Generate text": lambda user: user.panes.generate.isVisible(),
}


@pytest.mark.parametrize("job", SAMPLE_JOBS, ids=lambda job: job.title)
def test_a_job_begins_on_its_sample(user, job):
    user.wait()
    user.click_widget(user.window.welcome.job_buttons[job.title])
    assert user.state.recipe.path == job.sample.path
    assert OUTCOMES[job.title](user)
    assert user.window.settings.recent == []
