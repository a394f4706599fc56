"""`cache`: gives an earlier run's result when the same work was already done.

Before a generation's first job the worker notes the `Work`. After the success it holds that against
the launcher's report and a second look at the data, and leaves an `Entry`. Any doubt costs only a
training: nothing here fails a task, but for `require_cacheable`.
"""

from .lookup import Found, look_up
from .remembering import remember
from .rules import require_cacheable, route_of

__all__ = ["Found", "look_up", "remember", "require_cacheable", "route_of"]
