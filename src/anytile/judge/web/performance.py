"""The speed of an accepted solution: a chart, and the profile of its lines."""

from nicegui import ui

from anytile.judge import report
from anytile.judge.judging import Verdict
from anytile.judge.messages import KernelPage
from anytile.judge.progress import Record
from anytile.judge.web import parts

_EARLIER_SHOWN = 5
_BAR_HEIGHT, _LINE_HEIGHT = 30, 27
# These show on both a light and a dark page.
_YOURS, _EARLIER, _OTHERS, _LIMIT, _INK = "#3b7dd8", "#8fb4e8", "#8d99a8", "#2fa37c", "#77828f"


def chart(verdict: Verdict, before: Record) -> None:
    """`before` is the problem's record without this submission."""
    speed, trial, bound = verdict.speed, verdict.last.trial, verdict.bound
    assert speed and trial
    earlier = [(n, x) for n, x in before.numbered.items() if x.device == verdict.device]
    bars = [
        ("Yours", speed.submission, _YOURS),
        ("PyTorch", speed.pytorch, _OTHERS),
        ("Our solution", speed.solution, _OTHERS),
        ("Machine's limit", bound.milliseconds, _LIMIT),
        *((f"Submission {n}", x.milliseconds, _EARLIER) for n, x in earlier[::-1][:_EARLIER_SHOWN]),
    ]
    parts.heading("Kernel performance")
    parts.note(f"On the {verdict.device}, for {report.summary(trial)}. Shorter is faster.")
    data = [
        {"value": time, "itemStyle": {"color": colour}, "label": {"formatter": f"{time:.3g} ms"}}
        for _, time, colour in bars
    ]
    options = {
        "animation": False,
        "aria": {"enabled": True},
        "grid": {"left": 112, "right": 72, "top": 0, "bottom": 0},
        "xAxis": {"show": False, "max": "dataMax"},
        "yAxis": {
            "data": [name for name, *_ in bars],
            "inverse": True,
            "axisLabel": {"color": _INK, "fontSize": 13},
            "axisLine": {"show": False},
        },
        "series": {
            "type": "bar",
            "data": data,
            "label": {"show": True, "position": "right", "color": _INK, "fontSize": 13},
        },
    }
    ui.echart(options, renderer="svg").style(f"height: {_BAR_HEIGHT * len(bars)}px")
    rate, share = report.rate(verdict)
    ui.label(f"Yours reaches {rate}, which is {share}.")


def lines(pages: list[KernelPage]) -> None:
    for page in pages:
        parts.heading(f"Profile by line: {page.kernel}")
        parts.frame(page, "Profile", _LINE_HEIGHT * (page.rows + 4))
        for advice in page.advice:
            ui.label(advice).classes("card warning")
