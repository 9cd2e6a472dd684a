"""Admin bodies that are blank, broken or too much."""

REFUSED = [
    ({"policy": "\ufeff# Version 1\r\n"}, {}, 400, "the policy is empty"),
    ({"policy": "---\n"}, {}, 400, "the policy is empty"),
    ({"policy": {"roles": [[]] * 600_000}}, {}, 413, "1,000,000 values"),
    (b"{" + b" " * 2**24, {}, 413, "over the limit"),
    (b"not gzip at all", {"Content-Encoding": "gzip"}, 400, "Content-Encoding"),
]


def test_a_body_is_refused_with_its_cause_and_changes_nothing(start, settings):
    gateway = start(settings())
    for body, headers, status, cause in REFUSED:
        reply = gateway.admin("/versions/import", "POST", body, headers=headers)
        assert (reply.status, cause in reply.error["message"]) == (status, True), reply
    assert gateway.current()["number"] == 1
    assert gateway.request("POST", "/v1/outcomes", b"{" + b" " * 2**16, key=gateway.key).status == 413
