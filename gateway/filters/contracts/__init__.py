"""Checks on replies. One Checker serves a process; `await checker.close()` ends its subprocesses.

    expected = expectation(api, data, always=enforce or claim_check)    # from gateway.apis.expectations
    if expected is not None:                                            # else keep no reply and check nothing
        answers = read_answers(api, reply, streamed, expected, claim_check)
        violation = await checker.check(expected, answers, claim_check=claim_check, tenant=tenant)

`always` catches a tool call in reply to a request that offered none, and lets the claim check see earlier tool
results. A violation whose check is UNCHECKED is the schema's fault: it never passes, but it counts against no model,
and another model would do no better.
"""

from gateway.core.answer import UNCHECKED
from gateway.filters.contracts.checker import Checker, Violation
from gateway.filters.contracts.claims import claimed_actions

__all__ = ["UNCHECKED", "Checker", "Violation", "claimed_actions"]
