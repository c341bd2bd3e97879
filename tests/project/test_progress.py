from itertools import count

from rcod_data import progress


def test_redirected_progress_is_a_plain_line_every_30_seconds(monkeypatch, capsys):
    clock = count(step=10)
    with monkeypatch.context() as patch:
        patch.setattr(progress.time, "monotonic", lambda: next(clock))
        assert list(progress.track_progress(range(7), 7, "Reading")) == list(range(7))
    assert capsys.readouterr().err.splitlines() == [
        "Reading: 3 of 7, about 0:00:40 remaining",
        "Reading: 6 of 7, about 0:00:10 remaining",
    ]
