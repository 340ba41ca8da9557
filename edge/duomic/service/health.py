"""The device's problems, as status and the log show them."""

import logging
import time
from collections import deque
from collections.abc import Container
from typing import Any

log = logging.getLogger("duomic")

QUIET_S = 60.0  # a problem that comes and goes is logged once in this time
MAX_RECENT = 10


class Health:
    def __init__(self) -> None:
        self.problems: dict[str, str] = {}
        self._hearing = True
        self._recent: deque[dict[str, Any]] = deque(maxlen=MAX_RECENT)
        self._logged_at: dict[str, float] = {}
        self._unresolved: set[str] = set()  # codes whose last line in the log is a warning

    def update(self, problems: dict[str, str], *, hearing: bool) -> None:
        now = time.monotonic()
        for code, message in problems.items():
            if self.problems.get(code) != message:
                self._remember(code, message)
            if code not in self._unresolved and now >= self._logged_at.get(code, -QUIET_S) + QUIET_S:
                log.warning("%s: %s", code, message)
                self._logged_at[code] = now
                self._unresolved.add(code)
        for code in self._unresolved - problems.keys():
            log.info("%s: recovered", code)
            self._unresolved.remove(code)
        self.problems, self._hearing = problems, hearing

    def status(self, hidden: Container[str]) -> dict[str, Any]:
        """Without the `hidden` codes. `recent_problems` shows what happened while the broker was away."""
        problems = {code: message for code, message in self.problems.items() if code not in hidden}
        recent = [entry for entry in list(self._recent) if entry["code"] not in hidden]
        return {"health": self._grade(problems), "problems": problems, "recent_problems": recent}

    def summary(self) -> str:
        return "; ".join([self._grade(self.problems), *self.problems.values()])

    def _grade(self, problems: dict[str, str]) -> str:
        return "failed" if not self._hearing else "degraded" if problems else "ok"

    def _remember(self, code: str, message: str) -> None:
        for earlier in [entry for entry in self._recent if entry["code"] == code]:
            self._recent.remove(earlier)
        self._recent.append({"code": code, "message": message, "time": round(time.time())})
